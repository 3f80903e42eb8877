//! Tests whole CUDA C++ files: the choice between NVRTC and nvcc, and all that must work with either.

use serde_json::{Value, json};

use crate::common::{Folder, Output, binary};

/// The rest of a workspace whose kernel must fill `y` with sevens.
const FILL: &str =
    "grid: 1\nblock: 4\nargs: [y]\nbuffers: {y: {type: i32, shape: 4}}\nexpect: {y: {expr: 7}}\n";
const HOST_CODE: &str = "#include <vector>\nint main() { return std::vector<int>(1)[0]; }\n";

/// Makes a folder with `k.cu`, and a workspace for it that has these keys too.
fn with_source(source: &str, keys: &str) -> Folder {
    let folder = Folder::new();
    folder.write("k.cu", source).write("w.yaml", format!("kernel: k.cu\n{keys}\n{FILL}"));
    folder
}

/// Returns a kernel that stores `value`.
fn kernel(value: &str) -> String {
    format!("__global__ void k(int* y) {{ y[threadIdx.x] = {value}; }}\n")
}

#[track_caller]
fn run(folder: &Folder, code: i32) -> Value {
    folder.klab(&["run", "w.yaml", "--json"]).exits(code).json()["runs"][0].take()
}

/// Runs the workspace with an nvcc that cannot work, because it is given an option that it does not know.
fn run_with_broken_nvcc(folder: &Folder) -> Output {
    Output::of(folder.command(&["run", "w.yaml"]).env("NVCC_APPEND_FLAGS", "--no-such-option"))
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_file_with_host_code_is_compiled_once_and_again_when_a_header_changes() {
    let source =
        format!("#include \"value.h\"\n{}void launch() {{ k<<<1, 4>>>(nullptr); }}\n", kernel("VALUE"));
    let folder = with_source(&source, "");
    let first = run(folder.write("value.h", "#define VALUE 7\n"), 0);
    assert_eq!([&first["compiled"][0]["compiler"], &first["reused"]], [&json!("nvcc"), &json!([])]);
    assert!(first["launches"][0]["resources"]["registers"].is_u64());
    let again = folder.klab(&["run", "w.yaml"]).exits(0).says("reused   the compile of k.cu");
    again.says("compiled k.cu with nvcc, because NVRTC cannot compile host code");
    let entry = &folder.klab(&["inspect", "k.cu", "--json"]).exits(0).json()["entries"][0];
    assert_eq!([&entry["params"][0]["source_name"], &entry["params"][0]["cpp_type"]], ["y", "int*"]);

    folder.write("value.h", "__device__ int at(int* y) { return y[9]; }\n#define VALUE at(y)\n");
    assert_eq!(run(&folder, 3)["diagnostics"][0]["file"], "value.h");
    folder.write("value.h", "#define VALUE 7\n").replace("k.cu", "k<<<1, 4>>>(nullptr);", "");
    assert_eq!(run(&folder, 0)["compiled"][0]["compiler"], "nvrtc");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn the_names_that_nvcc_declares_unasked_do_not_need_it() {
    let value = "uint(M_PI) + ushort(std::sqrt(16.0f)) * (low < INT_MIN)";
    let folder = with_source(&format!("constexpr float low = -INFINITY;\n{}", kernel(value)), "");
    run_with_broken_nvcc(&folder).exits(0).says("compiled k.cu with NVRTC");
    folder.write("k.cu", format!("constexpr int M_PI = 7;\ntypedef long uint;\n{}", kernel("uint(M_PI)")));
    run_with_broken_nvcc(&folder).exits(0);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_mistake_is_reported_once_and_alike_by_either_compiler() {
    let folder = with_source(&format!("{}void launch() {{ k<<<1, 4>>>(nullptr); }}", kernel("sevne")), "");
    run_with_broken_nvcc(&folder).exits(2).says("identifier \"sevne\" is undefined");
    folder.write("k.cu", format!("{HOST_CODE}{}", kernel("sevne")));
    let diagnostics = run(&folder, 2)["diagnostics"].take();
    assert_eq!(diagnostics.as_array().unwrap().len(), 1, "{diagnostics}");
    assert_eq!([&diagnostics[0]["file"], &diagnostics[0]["line"]], [&json!("k.cu"), &json!(3)]);
    folder
        .write("k.cu", format!("{HOST_CODE}__global__ void k(int* y) {{\n  asm volatile(\"no such;\");\n}}"));
    assert_eq!(run(&folder, 2)["diagnostics"][0]["line"], 4);
    // Only nvcc knows this extension, although NVRTC calls it a syntax error.
    assert_eq!(
        run(folder.write("k.cu", kernel("({ int seven = 7; seven; })")), 0)["compiled"][0]["compiler"],
        "nvcc"
    );
    folder.replace("w.yaml", "k.cu", "k.cu\ncompiler: nvrtc");
    folder.klab(&["run", "w.yaml"]).exits(2).says("remove `compiler: nvrtc`");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn an_entry_may_be_named_as_people_and_tools_name_it() {
    let source = "namespace {\n\
        template <int N> __global__ void fill(int* y) { y[threadIdx.x] = N; }\n\
        template <int N> __global__ void fill(float* y) { y[threadIdx.x] = 0; }\n\
        __global__ void plain(int* y) { y[threadIdx.x] = 7; }\n}\n\
        template <class T, T N> static __global__ void typed(T* y) { y[threadIdx.x] = N; }\n";
    let steps = "steps:\n\
        - entry: typed<int, 3 + 4>\n\
        - entry: _ZN34_GLOBAL__N__59eb0b1b_4_s_cu_0123454fillILi7EEEvPi\n\
        - entry: 'void (anonymous namespace)::fill<8>(int*)'\n\
        - entry: _ZN34_GLOBAL__N__59eb0b1b_4_s_cu_0123455plainEPi";
    for compiler in ["nvrtc", "nvcc"] {
        let folder = with_source(source, &format!("compiler: {compiler}\n{steps}"));
        let result = run(&folder, 0);
        assert_eq!(result["compiled"][0]["compiler"], compiler);
        let names: Vec<_> = result["launches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|launch| launch["name"].as_str().unwrap())
            .collect();
        let ends = ["typed<int, 7>", "fill<7>", "fill<8>", "plain"];
        assert!(names.iter().zip(ends).all(|(name, end)| name.ends_with(end)), "{names:?}");
    }
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn flags_come_from_a_compile_commands_json_for_either_compiler() {
    for compiler in ["nvrtc", "nvcc"] {
        let source = format!("#include <base.h>\n{}", kernel("BASE + A + B"));
        let folder = with_source(&source, &format!("compiler: {compiler}\ndefines: {{B: 2}}"));
        let command = "nvcc -ccbin=false -DA=1 -DB=100 --options-file includes.rsp -c ../k.cu";
        let database = json!([{"directory": folder.path("build"), "file": "../k.cu", "command": command}]);
        folder.write("build/compile_commands.json", database.to_string());
        folder.write("build/includes.rsp", "-I'../a $b c'").write("a $b c/base.h", "#define BASE 4\n");
        assert_eq!(run(&folder, 0)["compiled"][0]["compile_commands"], "build/compile_commands.json");
        run(folder.replace("build/compile_commands.json", "-DA=1", "-DA=2"), 1);
    }
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn what_a_files_own_build_would_give_it_is_found_and_named() {
    let folder = Folder::new();
    let source = format!(
        "#include <helper.h>\n#include <torch/extension.h>\ntemplate <class T> concept Any = true;\n{}",
        kernel("HELPER + TORCH + FROM_MAKE")
    );
    folder.write("samples/one/k.cu", source).write("samples/one/Makefile", "NVCCFLAGS += -DFROM_MAKE=1\n");
    folder.write("Common/helper.h", "#define HELPER 2\n").write(".git/HEAD", "");
    folder.write("w.yaml", format!("kernel: samples/one/k.cu\n{FILL}"));
    folder.klab(&["run", "w.yaml"]).exits(2).says("pip install torch");

    let packages = Folder::new();
    packages.write("torch/include/torch/extension.h", "#include <torch/all.h>\n");
    packages.write(
        "torch/include/torch/csrc/api/include/torch/all.h",
        "#define TORCH (__CUDA_NO_HALF_OPERATORS__ * 4)\n",
    );
    let run = || Output::of(folder.command(&["run", "w.yaml"]).env("PYTHONPATH", packages.path("")));
    run().exits(0).says("klab added -ICommon").says("--std=c++20 -DFROM_MAKE=1");
    run().exits(0).says("reused");
    folder.replace("samples/one/Makefile", "=1", "=2");
    run().exits(1);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn an_extension_gets_back_the_operators_of_half_that_it_uses() {
    let includes = "#include <torch/extension.h>\n#include <cuda_fp16.h>\n";
    let value = "__half2int_rn(__int2half_rn(3) + __int2half_rn(4))";
    let folder = with_source(&format!("{includes}{}", kernel(value)), "");
    let packages = Folder::new();
    packages.write("torch/include/torch/extension.h", "#include <torch/all.h>\n");
    packages.write("torch/include/torch/csrc/api/include/torch/all.h", "");
    Output::of(folder.command(&["run", "w.yaml"]).env("PYTHONPATH", packages.path("")))
        .exits(0)
        .says("-U__CUDA_NO_HALF_OPERATORS__");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_file_with_a_kernel_that_launches_kernels_is_linked_with_the_device_runtime() {
    let parent = "__global__ void parent(int* y) { k<<<1, 4>>>(y); }";
    let folder = with_source(&format!("{HOST_CODE}{}{parent}\n", kernel("7")), "entry: k");
    folder.klab(&["run", "w.yaml"]).exits(0).says("klab added -rdc=true");
    let inspected = folder.klab(&["inspect", "k.cu", "--json"]).exits(0).json();
    assert_eq!(inspected["entries"].as_array().unwrap().len(), 2);
    folder.replace("w.yaml", "entry: k", "entry: parent");
    folder.klab(&["run", "w.yaml", "--device", "cpu"]).exits(4).says("a kernel that launches kernels");
}

#[test]
#[ignore = "needs an NVIDIA GPU, NVRTC and nvcc"]
fn gpu_runs_a_kernel_that_launches_kernels() {
    let parent = "__global__ void parent(int* y) { if (threadIdx.x == 0) k<<<1, 4>>>(y); }";
    let folder = with_source(&format!("{HOST_CODE}{}{parent}\n", kernel("7")), "entry: parent");
    let run = |code| folder.klab(&["run", "w.yaml", "--device", "cuda", "--json"]).exits(code).json();
    assert!(run(0)["runs"][0]["timing"].is_object());
    folder.replace("k.cu", "k<<<1, 4>>>", "k<<<1, 3>>>");
    run(1);
}

/// Defines `value` through a variable, an inlined function and a file-local name, beside a kernel that cannot be linked.
const VALUE_FILE: &str = "extern __device__ int bias;\n__device__ int missing();\n\
    static __device__ __noinline__ int local(int x) { return x + 1; }\n\
    __device__ __forceinline__ int at(const int* y, int i) { return y[i]; }\n\
    __device__ int value(const int* y, int i) { return local(i ? at(y, i) : bias); }\n\
    __global__ void other(int* y) { *y = missing(); }\n";

fn with_linked_files(keys: &str) -> Folder {
    let declarations = "__device__ int value(const int*, int);\n\
        static __device__ __noinline__ int local(int x) { return x + 4; }\n";
    let folder = with_source(&format!("{declarations}{}", kernel("local(value(y, 0))")), keys);
    folder.write("lib/value.cu", VALUE_FILE).write("lib/bias.cu", "__device__ int bias = 2;\n");
    folder
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn the_files_that_define_what_a_kernel_calls_are_found_linked_and_watched() {
    let folder = with_linked_files("");
    folder.klab(&["run", "w.yaml"]).exits(0).says("klab added lib/value.cu lib/bias.cu");
    run(folder.replace("lib/bias.cu", "= 2", "= 3"), 1);
    let fault = &run(folder.replace("k.cu", "value(y, 0)", "value(y, 9)"), 3)["diagnostics"][0];
    assert_eq!([&fault["file"], &fault["line"]], [&json!("lib/value.cu"), &json!(4)]);
    let mistake = &run(folder.replace("lib/value.cu", "y[i]", "z[i]"), 2)["diagnostics"][0];
    assert_eq!([&mistake["file"], &mistake["line"]], [&json!("lib/value.cu"), &json!(4)]);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn of_two_files_that_define_a_name_the_user_chooses() {
    let folder = with_linked_files("flags: []");
    folder.write("lib/other_bias.cu", "__device__ int bias = 3;\n");
    folder.klab(&["run", "w.yaml"]).exits(2).says("several files define `bias`").says("lib/other_bias.cu");
    run(folder.replace("w.yaml", "flags: []", "flags: [lib/bias.cu]"), 0);
    run(folder.replace("w.yaml", "lib/bias.cu", "lib/other_bias.cu"), 1);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_macro_that_was_tried_against_a_mistake_is_gone_once_that_is_mended() {
    let source = format!("{HOST_CODE}#ifndef VALUE\n#define VALUE 7\n#endif\n{}", kernel("VALUE + none"));
    let folder = with_source(&source, "");
    run(folder.write("Makefile", "NVCCFLAGS = -DVALUE=1\n"), 2);
    run(folder.replace("k.cu", " + none", ""), 0);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn nvccs_work_is_saved_and_sent_but_never_done_for_an_untrusted_bundle() {
    let folder =
        with_source(&format!("{HOST_CODE}#include \"value.h\"\n{}", kernel("VALUE")), "compiler: nvcc");
    folder.write("value.h", "#define VALUE 7\n").write("far/login.sh", "cd far; exec \"$@\"");
    let klab = binary().display().to_string();
    folder.klab(&["run", "w.yaml", "--via", "sh far/login.sh", "--remote-klab", &klab]).exits(0);
    folder.klab(&["save", "w.yaml", "-o", "w.klab"]).exits(0);
    Output::of(folder.command(&["replay", "w.klab"]).env("KLAB_TOOLKIT", folder.path("nowhere")))
        .exits(0)
        .says("with nvcc");
    folder.klab(&["unpack", "w.klab", "-o", "unpacked"]).exits(0);
    folder.klab(&["run", "unpacked/w.yaml"]).exits(0);
    folder.replace("unpacked/value.h", "7", "8");
    folder.klab(&["run", "unpacked/w.yaml"]).exits(2).says("may not compile");
    folder.klab(&["run", "unpacked/w.yaml", "--trust"]).exits(1);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn host_code_for_an_older_cuda_does_not_keep_its_kernel_from_running() {
    let host =
        "int f(cudaDeviceProp gpu) { cudaThreadSynchronize(); return gpu.clockRate + gpu.computeMode; }";
    run(&with_source(&(kernel("7") + host), ""), 0);
}

#[test]
#[ignore = "needs nvcc"]
fn a_fault_in_what_a_build_compiled_has_a_short_path() {
    let folder = with_source(&kernel("y[9]"), "");
    folder.replace("w.yaml", "kernel: k.cu", "build: nvcc -ptx -lineinfo k.cu -o ${out}");
    folder.klab(&["run", "w.yaml"]).exits(3).says("at k.cu:1 (<build>:");
}

#[test]
fn a_compiler_that_is_unknown_or_missing_is_named() {
    let folder = with_source(&kernel("7"), "compiler: gcc");
    folder.klab(&["check", "w.yaml"]).exits(2).says("nvrtc");
    folder.replace("w.yaml", "gcc", "nvcc");
    Output::of(folder.command(&["run", "w.yaml"]).env("KLAB_TOOLKIT", folder.path("nowhere")))
        .exits(4)
        .says("nvcc was not found");
}

#[test]
fn what_a_build_writes_is_not_called_by_its_placeholder() {
    let folder = Folder::with_examples();
    folder.write("w.yaml", format!("build: cp kernels/saxpy.ptx ${{out}}\nentry: none\n{FILL}"));
    folder.klab(&["check", "w.yaml"]).exits(2).says("<build> has no entry `none`");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn host_code_may_call_functions_as_they_were_before_cuda_13() {
    let calls = "cudaMemPrefetchAsync(y, 4,\n0, 0);\nCUcontext context;\nreturn cuCtxCreate(&context, 0, 0);";
    let source = format!("#include <cuda.h>\n{HOST_CODE}{}int start(int* y) {{ {calls} }}\n", kernel("7"));
    with_source(&source, "").klab(&["run", "w.yaml"]).exits(0).says("-DcudaMemPrefetchAsync(...)");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_switch_around_a_missing_name_is_set_only_if_the_projects_build_can_set_it() {
    let folder = with_source(&format!("#include \"gpu.h\"\n{HOST_CODE}{}", kernel("SEVEN")), "");
    folder.write("gpu.h", "#ifdef OTHER\n#else\n#ifdef GPU\n#define SEVEN 7\n#endif\n#endif\n");
    folder
        .write("Makefile", "CFLAGS = -DOTHER\n")
        .klab(&["run", "w.yaml"])
        .exits(2)
        .says("\"SEVEN\" is undefined");
    folder.write("Makefile", "GPU = 0\nifeq ($(GPU), 1)\nCOMMON += -DGPU\nendif\n");
    folder.klab(&["run", "w.yaml"]).exits(0).says("klab added -DGPU");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn what_klab_cannot_supply_is_explained() {
    for (start, advice) in [
        ("#include <helper_cuda.h>", "cuda-samples"),
        ("#include \"lib/config.h\"", "makes it from cmake/config.h.in"),
        ("texture<float, 1> image;", "CUDA 12 removed"),
    ] {
        let folder = with_source(&format!("{start}\n{}", kernel("7")), "");
        folder.write("cmake/config.h.in", "").klab(&["run", "w.yaml"]).exits(2).says(advice);
    }
}

#[test]
#[ignore = "needs NVRTC, nvcc and PyTorch"]
fn an_extension_that_uses_streams_compiles_with_a_torch_for_the_cpu() {
    let source = format!("#include <c10/cuda/CUDAMacros.h>\n{}", kernel("7"));
    run(&with_source(&source, ""), 0);
}
