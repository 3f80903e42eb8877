//! "✓ correct" must be true: wrong kernels fail, weak checks say so, and the help fits the mistake.

use serde_json::Value;

use crate::common::{Folder, Output};
use crate::recorded::corpus_workspaces;

/// A workspace for one entry of data/verdicts.cu. Each field is YAML.
#[derive(Clone, Copy)]
struct Case<'a> {
    entry: &'a str,
    scale: &'a str,
    x_init: &'a str,
    y: &'a str,
    expect: &'a str,
}

const SCALED: Case = Case {
    entry: "scaled",
    scale: "1",
    x_init: "{uniform: [-1, 1]}",
    y: "type: f32, shape: n",
    expect: r#"y: {expr: "f32(scale) * x[i]"}"#,
};

impl Case<'_> {
    fn folder(self) -> Folder {
        let Self { entry, scale, x_init, y, expect } = self;
        let cursor = if entry == "keep" { ", cursor" } else { "" };
        let text = format!(
            "kernel: verdicts.ptx\nentry: {entry}\nvars: {{n: 2400, scale: {scale}}}\nthreads: n\nblock: 256\n\
             args: [{{i32: n}}, {{f32: scale}}, x, y{cursor}]\n\
             buffers:\n  x: {{type: f32, shape: n, init: {x_init}}}\n  y: {{{y}}}\n  cursor: {{type: i32, shape: 1}}\n\
             expect: {{{expect}}}\n"
        );
        let folder = Folder::new();
        folder.copy("tests/cli/data/verdicts.ptx", "verdicts.ptx").write("w.yaml", text);
        folder
    }

    fn run(self, device: &str, flags: &[&str]) -> Output {
        self.folder().klab(&[&["run", "w.yaml", "--device", device], flags].concat())
    }

    /// Asserts that the kernel is called correct, with no warning.
    #[track_caller]
    fn is_correct(self, device: &str) {
        self.run(device, &["--strict"]).exits(0).says("✓ correct");
    }

    /// Asserts that the kernel fails, and returns its first diagnostic.
    #[track_caller]
    fn fails(self, device: &str) -> Value {
        self.run(device, &["--json"]).exits(1).json()["runs"][0]["diagnostics"][0].clone()
    }

    /// Asserts that the kernel passes with a weak check, for a reason that holds `words`.
    #[track_caller]
    fn is_weak(self, device: &str, words: &str) {
        let plain = self.run(device, &[]).exits(0).says("! weak check").says(words);
        assert!(!plain.stdout.contains("correct"), "{}", plain.stdout);
        let result = &self.run(device, &["--json", "--strict"]).exits(1).json()["runs"][0];
        assert_eq!(result["diagnostics"][0]["code"], "weak_check");
        assert!(result["diagnostics"][0]["help"].is_string());
        assert_eq!(result["checks"][0]["weak"], true);
    }
}

fn small_answers_are_judged_at_their_own_scale(device: &str) {
    for scale in ["1e-6", "1e-8", "1e-12", "1e-30"] {
        Case { scale, ..SCALED }.is_correct(device);
        for entry in ["zeros", "doubled"] {
            assert_eq!(
                Case { entry, scale, ..SCALED }.fails(device)["code"],
                "wrong_result",
                "{entry} at {scale}"
            );
        }
    }
    let softmax = r#"y: {expr: "exp(x[i]) / sum(k, n, exp(x[k])) / 1000"}"#;
    Case { entry: "zeros", expect: softmax, ..SCALED }.fails(device);
    let report = Case { scale: "1e-6", ..SCALED }.run(device, &["--json"]).json();
    let atol = report["runs"][0]["checks"][0]["atol"].as_f64().unwrap();
    assert!((2e-8..4e-8).contains(&atol), "the JSON must show the tolerance that was applied, not {atol}");
    // A sound kernel cannot match an answer that is only rounding noise, and it still passes.
    let identity = r#"y: {expr: "sin(x[i]) * sin(x[i]) + cos(x[i]) * cos(x[i]) - 1"}"#;
    Case { entry: "cancels", expect: identity, ..SCALED }.run(device, &[]).exits(0);
}

fn weak_checks_say_so(device: &str) {
    let in_place = Case { entry: "add_to", expect: r#"y: {expr: "scale * x[i] + y[i]"}"#, ..SCALED };
    Case { y: "type: f32, shape: n, init: {uniform: [-1, 1]}", ..in_place }.is_correct(device);
    for y in [r#"type: f32, shape: n, init: {expr: "1e7 + i"}"#, "type: f32, shape: n, init: {fill: 1e7}"] {
        Case { entry: "add_to_a_tenth", y, ..in_place }.is_weak(device, "the initial contents would pass");
    }
    Case { entry: "zeros", expect: r#"y: {expr: "x[i]", atol: 2}"#, ..SCALED }
        .is_weak(device, "zeros would pass");
    Case { entry: "zeros", expect: r#"y: {expr: "x[i]", rel_l2: 1}"#, ..SCALED }
        .is_weak(device, "zeros would pass");
    Case { x_init: "zeros", ..SCALED }.is_weak(device, "every expected value is zero");
    Case { x_init: "{fill: .nan}", ..SCALED }.is_weak(device, "are NaN");
    let unchanged = Case { y: "type: f32, shape: n, init: iota", expect: r#"y: {expr: "y[i]"}"#, ..SCALED };
    Case { entry: "nothing", ..unchanged }.is_weak(device, "does nothing");
    Case {
        entry: "total",
        x_init: r#"{expr: "if(i % 2, 1000, -1000) + if(i == 0, 0.125, 0)"}"#,
        y: "type: f32, shape: 1",
        expect: r#"y: {expr: "sum(k, n, x[k])"}"#,
        ..SCALED
    }
    .is_weak(device, "allowance");

    let filter = r#"y: {expr: "filter(x[i] > 0, x[i])", order: any, count: "got.cursor[0]"}"#;
    let keep = Case { entry: "keep", expect: filter, ..SCALED };
    Case { scale: "0", ..keep }.is_weak(device, "no element was compared");
    Case { scale: "100", ..keep }.is_weak(device, "nothing checks `cursor`");
    Case { scale: "n", ..keep }.is_correct(device);

    // An answer that is truly sparse is not weak, and neither is a check that an input is left alone.
    Case { entry: "relu", scale: "0.96875", expect: r#"y: {expr: "max(x[i] - scale, 0)"}"#, ..SCALED }
        .is_correct(device);
    Case { expect: r#"x: {expr: "x[i]"}, y: {expr: "x[i]"}"#, ..SCALED }.is_correct(device);
    Case { entry: "zeros", expect: "y: {expr: 0}", ..SCALED }.is_correct(device);
    Case { expect: "", ..SCALED }.run(device, &[]).exits(0).says("unchecked");
    Case { expect: "", ..SCALED }.run(device, &["--strict"]).exits(1).says("nothing was compared");
}

fn a_result_that_depends_on_the_poison_fails(device: &str) {
    for entry in ["max_into", "min_into"] {
        let error = Case { entry, ..SCALED }.fails(device);
        assert_eq!(error["code"], "depends_on_poison");
        assert!(error["message"].as_str().unwrap().contains("`y`"), "{error}");
        let document = Case { entry, ..SCALED }.run(device, &["--json"]).exits(1).json();
        assert_eq!(document["runs"][0]["checks"][0]["passed"], false);
        Case { entry, expect: "", ..SCALED }.run(device, &[]).exits(0).says("held before the launch");
    }
    Case { entry: "writes_then_reads", ..SCALED }.is_correct(device);
}

fn help_describes_the_mistake(device: &str) {
    let matrix = Case { y: "type: f32, shape: [8, 300]", expect: r#"y: {expr: "x[i]"}"#, ..SCALED };
    for (case, words) in [
        (Case { entry: "narrow", ..matrix }, "columns 256 and up"),
        (Case { entry: "narrow", ..matrix }, "all zero"),
        (Case { entry: "transposed", ..matrix }, "the transpose of the answer"),
        (Case { entry: "first_block", ..SCALED }, "every block but the first"),
        (Case { entry: "first_block", ..SCALED }, "wrong sign"),
        (Case { entry: "short_tail", ..SCALED }, "the last 24 elements"),
        (Case { entry: "short_tail", y: "type: f32, shape: n, init: iota", ..SCALED }, "initial contents"),
        (Case { entry: "doubled", ..SCALED }, "a constant factor of 2"),
        (Case { entry: "shifted", ..SCALED }, "the next element"),
        (
            Case { entry: "minus_one", y: "type: i32, shape: n", expect: "y: {expr: i}", ..SCALED },
            "all hold -1",
        ),
    ] {
        let help = case.fails(device)["help"].to_string();
        assert!(help.contains(words) && !help.contains("would pass"), "{}: {help}", case.entry);
    }
    let help = Case { entry: "through_f16", ..SCALED }.fails(device)["help"].to_string();
    assert!(help.contains("rounded to f16"), "{help}");
    let offered = help.split('`').nth(1).unwrap();
    Case { entry: "through_f16", expect: &format!(r#"y: {{expr: "x[i]", {offered}}}"#), ..SCALED }
        .is_correct(device);
}

fn the_corpus_passes_strictly(device: &str) {
    let folder = Folder::new();
    folder.copy("tests/data/corpus", "tests/data/corpus");
    let workspaces = corpus_workspaces();
    let mut args = vec!["run", "--strict", "--device", device];
    args.extend(workspaces.iter().map(|path| path.as_str()));
    let output = folder.klab(&args).exits(0);
    assert_eq!(output.stdout.matches("✓ correct").count(), workspaces.len());
}

#[test]
fn small_answers() {
    small_answers_are_judged_at_their_own_scale("cpu");
}

#[test]
fn weak_checks() {
    weak_checks_say_so("cpu");
}

#[test]
fn poison() {
    a_result_that_depends_on_the_poison_fails("cpu");
}

#[test]
fn help() {
    help_describes_the_mistake("cpu");
}

#[test]
fn corpus() {
    the_corpus_passes_strictly("cpu");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_gives_the_same_verdicts() {
    small_answers_are_judged_at_their_own_scale("cuda");
    weak_checks_say_so("cuda");
    a_result_that_depends_on_the_poison_fails("cuda");
    help_describes_the_mistake("cuda");
    the_corpus_passes_strictly("cuda");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_times_no_launch_that_finds_its_output_already_there() {
    let folder = SCALED.folder();
    let variants = "variants: {honest: {}, idle: {entry: idle_when_done}}\nwork: {bytes: 8 * n}\nexpect:";
    folder
        .replace("w.yaml", "2400", "1 << 26")
        .replace("w.yaml", "threads: n", "grid: 528")
        .replace("w.yaml", "expect:", variants);
    let report = folder.klab(&["run", "w.yaml", "--json", "--strict", "--device", "cuda"]).exits(0).json();
    let [honest, idle] = [0, 1].map(|index| &report["runs"][index]["timing"]);
    assert!(
        idle["median_us"].as_f64().unwrap() > 0.5 * honest["median_us"].as_f64().unwrap(),
        "{idle} {honest}"
    );
    assert!(idle["launches_checked"].as_u64().unwrap() > 0);

    folder.replace("w.yaml", "8 * n", "800 * n");
    let report = folder.klab(&["run", "w.yaml", "--json", "--device", "cuda"]).exits(0).json();
    assert_eq!(report["runs"][0]["diagnostics"][0]["code"], "impossible_rate");
}
