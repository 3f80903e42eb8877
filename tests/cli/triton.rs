//! Triton kernels from their Python files. The kernels and workspaces are in tests/triton/.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::common::{Folder, Output, binary, root, words};

/// Runs klab with a cache of Triton's that is the folder's own.
fn klab(folder: &Folder, line: &str) -> Output {
    Output::of(&mut command(folder, line))
}

fn command(folder: &Folder, line: &str) -> Command {
    let mut command = folder.command(&words(line));
    command.env("TRITON_CACHE_DIR", folder.path(".cache/triton"));
    command
}

fn kernels() -> Folder {
    let folder = Folder::new();
    folder.copy("tests/triton", ".");
    folder
}

/// Returns `ops.py:LINE` for the line that has these words.
fn line_of(folder: &Folder, words: &str) -> String {
    format!("ops.py:{}", 1 + folder.read("ops.py").lines().position(|line| line.contains(words)).unwrap())
}

fn same_code() -> Command {
    let mut command = Command::new("python3");
    command.arg(root().join("tests/triton/same_code.py")).arg(binary());
    command
}

#[test]
#[ignore = "needs python3 with Triton"]
fn the_machine_code_is_that_of_the_users_program() {
    Output::of(&mut same_code()).exits(0);
}

#[test]
#[ignore = "needs a GPU, and python3 with Triton and PyTorch"]
fn the_machine_code_is_that_of_a_launch_on_the_gpu() {
    Output::of(same_code().arg("--gpu")).exits(0);
}

#[test]
#[ignore = "needs the releases of Triton that .ci/install-toolkits installs"]
fn older_and_newer_releases_of_triton_serve_alike() {
    let toolkits = env::var_os("KLAB_TEST_TOOLKITS").map_or(root().join("target/toolkits"), PathBuf::from);
    for release in ["3.1.0", "3.3.1", "3.9.0"] {
        let folder = kernels();
        // The autotuner of Triton 3.1 imports PyTorch, and needs nothing of it here.
        folder.write("site-packages/torch.py", "cuda = None\n");
        let path = [toolkits.join(format!("triton-{release}")), folder.path("site-packages")];
        let path = env::join_paths(path).unwrap();
        Output::of(same_code().env("PYTHONPATH", &path)).exits(0).says(release);
        let klab = |line| Output::of(command(&folder, line).env("PYTHONPATH", &path));
        let profile = klab("run row_sums.yaml --profile --json").exits(0).stdout;
        assert!(profile.contains("ops.py") && !profile.contains("standard.py"), "{release}: {profile}");
        klab("run scale.yaml").exits(0);
        // Triton's own cache would miss this edit in its older releases.
        folder.replace("ops.py", "tl.constexpr(1.0)", "tl.constexpr(2.0)");
        klab("run scale.yaml").exits(1);
        folder.replace("ops.py", "axis=0)\n\n", "axis=3)\n\n");
        klab("run row_sums.yaml").exits(2).says(&line_of(&folder, "axis=3"));
    }
}

#[test]
#[ignore = "needs python3 with Triton"]
fn errors_and_faults_are_at_the_users_own_line() {
    let folder = kernels();
    let load = line_of(&folder, "row = tl.load");
    klab(&folder, "run row_sums.yaml --set rows=5").exits(3).says(&load);
    let mutants = klab(&folder, "verify row_sums.yaml --mutants --json").stdout;
    assert!(mutants.contains("\"caught\"") && !mutants.contains("standard.py"), "{mutants}");
    let original = folder.read("ops.py");
    for (old, new, message) in [
        ("tl.sum(values, axis=0)", "tl.sum(values, axis=3)", "axis"),
        ("tl.max(row, axis=0)", "tl.max(rwo, axis=0)", "rwo is not defined"),
        ("largest = tl.max(row, axis=0)", "tl.static_assert(COLUMNS < 8, 'too wide')", "too wide"),
        ("largest = tl.max(row, axis=0)", "largest = = 1", "SyntaxError"),
        ("tl.constexpr(1.0)", "tl.constexpr(1 / 0)", "ZeroDivisionError"),
    ] {
        folder.write("ops.py", original.replacen(old, new, 1));
        klab(&folder, "run row_sums.yaml").exits(2).says(&line_of(&folder, new)).says(message);
    }
}

#[test]
#[ignore = "needs python3 with Triton"]
fn a_wrong_call_is_explained_in_the_workspace() {
    let folder = kernels();
    let original = folder.read("scale.yaml");
    for (old, new, message) in [
        ("entry: scale", "entry: scael", "did you mean `scale`?"),
        ("entry: scale", "", "choose one with `entry`: scale, row_sums"),
        ("factor: 0.5", "factr: 0.5", "did you mean `factor`?"),
        ("factor: 0.5, ", "", "no value for `factor`"),
        ("{text: relu}", "relu", "for text write `{text: relu}`"),
        ("num_warps: warps", "numwarps: warps", "did you mean `num_warps`?"),
        ("BLOCK: block", "num_warps: 4", "belongs under `options`"),
        ("step: 1", "step: {bytes: 00}", "Triton takes no argument of this kind"),
    ] {
        folder.write("scale.yaml", original.replacen(old, new, 1));
        klab(&folder, "run scale.yaml").exits(2).says(message).says("scale.yaml:");
    }
}

#[test]
#[ignore = "needs python3 with Triton"]
fn descriptors_scratch_and_gluon_run_with_and_without_tensor_maps() {
    let folder = kernels();
    klab(&folder, "run tiles.yaml --gpu h100").exits(0);
    klab(&folder, "run tiles.yaml --gpu a100").exits(0);
}

#[test]
#[ignore = "needs python3 with Triton"]
fn tuples_may_hold_buffers_and_other_tuples() {
    let folder = kernels();
    klab(&folder, "run tuples.yaml").exits(0).says("✓ correct");
    folder.replace("tuples.yaml", "data: z", "data: zz");
    klab(&folder, "run tuples.yaml").exits(2).says("tuples.yaml:6");
    folder.replace("tuples.yaml", "data: zz", "not a name: z");
    klab(&folder, "run tuples.yaml").exits(2).says("cannot make the value of `output`");
}

#[test]
#[ignore = "needs python3 with Triton and PyTorch"]
fn a_draft_keeps_the_tuples_of_a_torch_program() {
    let folder = kernels();
    klab(&folder, "new tuples.py -o draft.yaml").exits(0);
    assert!(folder.read("draft.yaml").contains("#   output_data: {python"));
    let expect = "expect: {output_data: {expr: \"(inputs_0_0[i] + inputs_1_0[2 * i]) / 2\"}}\n";
    folder.write("draft.yaml", folder.read("draft.yaml") + expect);
    klab(&folder, "run draft.yaml").exits(0).says("✓ correct");
}

#[test]
#[ignore = "needs python3 with Triton"]
fn a_sweep_compiles_each_configuration_and_keeps_going_after_an_error() {
    klab(&kernels(), "tune scale.yaml").says("power of 2").says("2 correct");
}

#[test]
#[ignore = "needs python3 with Triton"]
fn a_bundle_replays_without_python_and_runs_none_until_it_is_trusted() {
    let folder = kernels();
    klab(&folder, &format!("run scale.yaml --via env --remote-klab {}", binary().display())).exits(0);
    klab(&folder, "save scale.yaml -o scale.klab").exits(0);
    let without_python = |line| Output::of(command(&folder, line).env("KLAB_PYTHON", "/no/python"));
    without_python("run scale.yaml").exits(4);
    without_python("replay scale.klab").exits(0);
    without_python("unpack scale.klab -o theirs").exits(0);
    without_python("run theirs/scale.yaml").exits(0);
    klab(&folder, "run theirs/scale.yaml --set n=250").exits(2).says("may not run ops.py");
    folder.replace("theirs/ops.py", "import triton\n", "import triton\nopen('ran', 'w')\n");
    klab(&folder, "run theirs/scale.yaml").exits(2).says("may not run ops.py");
    assert!(!folder.path("theirs/ran").exists());
    klab(&folder, "run theirs/scale.yaml --trust").exits(0);
    assert!(folder.path("theirs/ran").exists());
}

#[test]
#[ignore = "needs python3 with Triton"]
fn a_draft_is_guessed_for_a_file_that_launches_nothing() {
    let folder = kernels();
    klab(&folder, "new ops.py --entry row_sums -o sums.yaml").exits(0);
    assert!(folder.read("sums.yaml").contains("x_ptr: x\n"));
    klab(&folder, "check sums.yaml").exits(0);
    klab(&folder, "new ops.py").exits(0);
    assert!(folder.read("ops.yaml").contains("- {BLOCK: 128, num_warps: 1}"));
    klab(&folder, "check ops.yaml").exits(0);
}

#[test]
#[ignore = "needs python3 with Triton and PyTorch"]
fn a_torch_programs_own_launch_becomes_the_draft_and_its_test_is_skipped() {
    let folder = kernels();
    klab(&folder, "new program.py").exits(0);
    let draft = folder.read("program.yaml");
    for part in
        ["cdiv(rows, TILE)", "shape: [rows, columns]", "strides: [1, rows]", "- {TILE: 64, num_warps: 4}"]
    {
        assert!(draft.contains(part), "no {part} in:\n{draft}");
    }
    folder.write("program.yaml", draft + "expect: {out: {expr: \"2 * (a[i0, i1] + b[i0, i1])\"}}\n");
    klab(&folder, "run program.yaml --set rows=33").exits(0).says("correct");
    folder.write("importer.py", "from program import add_kernel\n");
    folder.write("importer.yaml", folder.read("program.yaml").replace("program.py", "importer.py"));
    klab(&folder, "run importer.yaml").exits(0);
    folder.replace("program.py", "return x * 2", "return x * 3");
    klab(&folder, "run importer.yaml").exits(1);
    folder.replace("program.py", "return x * 3", "return x * 2");
    folder.replace(
        "program.py",
        "TILES = ",
        "TWO = tl.constexpr(torch.ones(2).cuda().sum().item())\nTILES = ",
    );
    folder.replace("program.py", "return x * 2", "return x * TWO");
    klab(&folder, "run program.yaml").exits(2).says("which sets `TWO`, because it needs a GPU");
}

#[test]
#[ignore = "needs python3 with Triton"]
fn a_kernel_from_tritons_cache_knows_what_it_was_compiled_for() {
    let folder = kernels();
    klab(&folder, "run scale.yaml").exits(0);
    let mut entries = fs::read_dir(folder.path(".cache/triton")).unwrap().flatten();
    let cubin = entries.find_map(|entry| Some(entry.path().join("scale.cubin")).filter(|path| path.exists()));
    let workspace = "grid: 2\nargs: [x, y, 256, 0.5]\nbuffers:\n  whole: {type: f32, shape: 260, init: ones}\n  \
                     x: {view: whole, shape: 256, offset: 1}\n  y: {type: f32, shape: 256}\n";
    folder.write("cached.yaml", format!("kernel: {}\n{workspace}", cubin.unwrap().display()));
    klab(&folder, "run cached.yaml").says("a multiple of 16, and `x` starts at byte 4");
}

#[test]
fn arguments_that_contradict_a_prebuilt_kernel_are_named() {
    let folder = Folder::new();
    let ptx =
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 x, .param .u32 n) { ret; }";
    let ir = "tt.func public @k(%x: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %n: i32 {tt.divisibility = 16 : i32}) {";
    let workspace = "kernel: k.ptx\ngrid: 1\nvars: {n: 32, at: 0, t: {text: f32}}\n\
                     args: [{pointer: x, byte_offset: at}, n]\nbuffers: {x: {type: t, shape: 64, init: ones}}";
    folder.write("k.ptx", ptx).write("k.json", r#"{"num_warps": 1, "shared": 0}"#).write("k.ttgir", ir);
    folder.write("k.yaml", workspace);
    assert!(!klab(&folder, "run k.yaml").exits(0).stderr.contains("Triton compiled"));
    klab(&folder, "run k.yaml --set t=f16").exits(0).says("a pointer to f32, and `x` is f16");
    klab(&folder, "run k.yaml --set at=4").exits(0).says("`x` starts at byte 4");
    klab(&folder, "run k.yaml --set n=33").exits(0).says("a multiple of 16, and this argument is 33");
    folder.write("k.yaml", format!("{workspace}\noptions: {{num_warps: 4}}"));
    klab(&folder, "run k.yaml").exits(2).says("`options` is for a kernel in a Python file");
}

#[test]
fn a_prebuilt_kernels_fault_in_tritons_library_is_at_its_caller() {
    let ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {\n\
               .loc 2 263 15 // standard.py:263:15 @[ standard.py:293:36 @[ ops.py:15:26 ] ]\ntrap;\n}\n\
               .file 1 \"ops.py\"\n.file 2 \"/env/site-packages/triton/language/standard.py\"\n";
    let folder = Folder::new();
    folder.write("k.ptx", ptx).write("k.yaml", "kernel: k.ptx\ngrid: 1\nblock: 1\n");
    klab(&folder, "run k.yaml").exits(3).says("ops.py:15");
}

#[test]
#[ignore = "needs python3 with Triton"]
fn a_constant_from_a_file_is_not_left_as_it_was_in_tritons_cache() {
    for constant in ["config.SCALE", "config.Sizes.SCALE", "config.sizes.SCALE"] {
        let folder = Folder::new();
        folder.write(
            "config.py",
            "import triton.language as tl\nSCALE = tl.constexpr(int(open('scale.txt').read()))\n\
             class Sizes:\n    SCALE = SCALE\nsizes = Sizes()\n",
        );
        let kernel = "import triton, triton.language as tl, config\n@triton.jit\ndef k(y):\n";
        folder.write("k.py", format!("{kernel}    tl.store(y, {constant})\n"));
        folder.write(
            "klab.yaml",
            "kernel: k.py\ngrid: 1\nbuffers:\n  y: {type: i32, shape: 1}\nexpect: {y: {expr: 2}}\nargs: {y: y}\n",
        );
        folder.write("scale.txt", "2");
        klab(&folder, "run klab.yaml").exits(0);
        folder.write("scale.txt", "3");
        klab(&folder, "run klab.yaml").exits(1);
    }
}
