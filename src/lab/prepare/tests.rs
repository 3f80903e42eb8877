//! Tests what is read again, what is run again, and what is watched.

use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::blob::Blob;
use crate::diagnostic::Status;
use crate::gpu::Gpu;
use crate::kernel::compile::InProcess;
use crate::plan::{Expected, Init, PlanError};
use crate::tensor::{self, DType};

const LAUNCH: &str = "kernel: k.ptx\ngrid: 1\nblock: 32\n";

/// A workspace's folder, and a preparer with a cache of its own.
struct Fixture {
    folder: TempDir,
    preparer: Preparer,
    _cache: TempDir,
}

fn request() -> Request {
    Request { gpu: Gpu::named("h100").unwrap(), overrides: Vec::new() }
}

impl Fixture {
    fn new() -> Self {
        let cache = TempDir::new().unwrap();
        let preparer = Preparer::with_command_cache(Some(cache.path().into()));
        let fixture = Self { folder: TempDir::new().unwrap(), preparer, _cache: cache };
        fixture.write("k.ptx", ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }");
        fixture
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), contents).unwrap();
    }

    fn prepare(&mut self, lines: &str) -> Preparation {
        let path = self.folder.path().join("w.yaml");
        self.preparer.prepare(&path, &format!("{LAUNCH}{lines}"), &request(), &mut InProcess, &mut drop)
    }

    /// Returns the contents of the first buffer or expectation that comes from a file or a command.
    fn bytes(&mut self, lines: &str) -> Blob {
        let prepared = self.prepare(lines).result.unwrap();
        let variant = &prepared.plan.variants[0];
        let inits = variant
            .allocations
            .iter()
            .filter_map(|allocation| if let Init::Bytes(id) = allocation.init { Some(id) } else { None });
        let answers = variant
            .checks
            .iter()
            .filter_map(|check| if let Expected::Bytes(id) = check.expected { Some(id) } else { None });
        prepared.blobs.get(inits.chain(answers).next().unwrap()).unwrap().clone()
    }

    fn watched(&mut self, lines: &str) -> Vec<String> {
        self.prepare(lines)
            .watched
            .files
            .iter()
            .map(|path| path.file_name().unwrap().display().to_string())
            .collect()
    }

    fn runs(&self) -> usize {
        fs::read_to_string(self.folder.path().join("runs")).unwrap_or_default().lines().count()
    }
}

#[test]
fn a_file_is_read_again_only_when_it_changes() {
    let (mut fixture, lines) = (Fixture::new(), "buffers: {x: {type: u8, init: {file: x.bin}}}");
    fixture.write("x.bin", [1, 2]);
    assert_eq!(fixture.bytes(lines).bytes(), [1, 2]);
    fixture.write("x.bin", [3, 4]);
    assert_eq!(fixture.bytes(lines).bytes(), [3, 4]);
    std::thread::sleep(Duration::from_millis(30));
    let settled = fixture.bytes(lines);
    assert!(fixture.prepare("buffers: [").result.is_err());
    assert_eq!(fixture.bytes(lines).bytes().as_ptr(), settled.bytes().as_ptr());
}

#[test]
fn missing_files_are_named_and_watched() {
    let (mut fixture, lines) = (Fixture::new(), "buffers: {x: {init: {file: x.npy}}, y: {init: {file: .}}}");
    fs::remove_file(fixture.folder.path().join("k.ptx")).unwrap();
    let errors = format!("{:?}", fixture.prepare(lines).result.unwrap_err());
    assert!(
        ["k.ptx: No such file", "x.npy: No such file", "not a regular file"]
            .iter()
            .all(|words| errors.contains(words)),
        "{errors}"
    );
    assert!(fixture.watched(lines).ends_with(&["k.ptx", "w.yaml", "x.npy"].map(String::from)));
}

#[test]
fn a_command_runs_once_until_something_it_depends_on_changes() {
    let mut fixture = Fixture::new();
    let script = "echo >> 'runs'; cp 'data.npy' $KLAB_OUT/x.npy; cp 'data.npy' $KLAB_OUT/y.npy";
    fixture.write("make.sh", script);
    fixture.write("data.npy", tensor::write_npy(DType::I64, &[1], &7i64.to_le_bytes()));
    fixture.write("a.cfg", "");
    let lines = |n: u32| {
        format!(
            "vars: {{n: {n}}}\nvariants: {{a: {{vars: {{tile: 1}}}}, b: {{vars: {{tile: 2}}}}}}\n\
             buffers: {{x: {{type: u8, init: {{command: sh make.sh}}}}, y: {{init: {{command: sh make.sh, watch: '*.cfg'}}}}}}"
        )
    };
    assert_eq!((fixture.bytes(&lines(1)).bytes(), fixture.runs()), (&[7][..], 1));
    assert_eq!(
        (fixture.watched(&lines(1)), fixture.runs()),
        (["a.cfg", "data.npy", "k.ptx", "make.sh", "w.yaml"].map(String::from).into(), 1)
    );
    fixture.write("make.sh", script);
    fixture.write("data.npy", tensor::write_npy(DType::U8, &[1], &[8]));
    assert_eq!((fixture.bytes(&lines(1)).bytes(), fixture.runs()), (&[8][..], 2));
    fixture.write("b.cfg", "");
    for (n, runs) in [(1, 3), (2, 4), (1, 4)] {
        fixture.bytes(&lines(n));
        assert_eq!(fixture.runs(), runs);
    }
    fixture.write("make.sh", format!("{script} # by tile"));
    fixture.bytes(&lines(1));
    assert_eq!(fixture.runs(), 6);
}

#[test]
fn a_command_gets_vars_views_and_fields_with_narrow_floats_widened() {
    let mut fixture = Fixture::new();
    let answer = fixture.bytes(
        "vars: {n: 2, T: {text: half}, eps: 0.5}\nbuffers:\n  x: {type: bf16, shape: 4, init: iota}\n  \
         v: {view: x, offset: 1, shape: n, strides: 2}\n  w: {type: {struct: {a: u8, b: i32}}, shape: 1, init: {b: {expr: 'v[1]'}}}\n  \
         y: {type: f16, shape: n}\nexpect:\n  y:\n    \
         command: cp $KLAB_IN/v.npy $KLAB_OUT/y.npy; cp $KLAB_IN/w.b.npy .; (echo $KLAB_VARS; cd $KLAB_IN; echo *) > seen",
    );
    assert_eq!([0, 1].map(|index| DType::F16.load(answer.bytes(), index).as_f64()), [1.0, 3.0]);
    let read = |name| fs::read(fixture.folder.path().join(name)).unwrap();
    let seen = String::from_utf8(read("seen")).unwrap();
    let (vars, files) = seen.split_once('\n').unwrap();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(vars).unwrap(),
        serde_json::json!({"n": 2, "T": "half", "eps": 0.5})
    );
    assert_eq!(files, "v.npy w.a.npy w.b.npy w.npy x.npy\n");
    assert_eq!(read("w.b.npy"), tensor::write_npy(DType::I32, &[1], &3i32.to_le_bytes()));
}

#[test]
fn a_command_that_goes_wrong_is_reported_once_with_its_output() {
    for (command, status, words) in [
        ("echo why; exit 3", Status::Invalid, "failed (exit status: 3)\nwhy"),
        ("echo why; sleep 30", Status::Invalid, "timed out after 2s\nwhy"),
        (
            "echo why; touch $KLAB_OUT/Y.npy",
            Status::Invalid,
            "did not write y.npy into $KLAB_OUT; it wrote Y.npy there\nwhy",
        ),
        (
            "echo why; cp $KLAB_IN/x.npy $KLAB_OUT/y.npy",
            Status::Invalid,
            "the shape [3], and the buffer has [2]\nwhy",
        ),
        ("klab-no-such-program", Status::Unavailable, "not found"),
    ] {
        let limit = if command.contains("sleep") { "2s" } else { "1min" };
        let failure = Fixture::new().prepare(&format!(
            "variants: {{a: {{}}, b: {{}}}}\nbuffers: {{x: {{type: u8, shape: 3, init: ones}}, y: {{type: u8, shape: 2}}}}\n\
             expect: {{y: {{command: '{command}', timeout: {limit}}}}}"
        ));
        let Failure { status: found, diagnostics } = failure.result.unwrap_err();
        assert!(diagnostics.len() == 1 && diagnostics[0].message.contains(words), "{diagnostics:?}");
        assert_eq!((found, diagnostics[0].place.as_ref().unwrap().line), (status, 6));
    }
}

#[test]
fn replanning_judges_an_edit_without_the_files() {
    let (mut fixture, lines) = (Fixture::new(), "buffers: {x: {type: u8, init: {file: x.bin}}}");
    fixture.write("x.bin", [1, 2]);
    let prepared = fixture.prepare(lines).result.unwrap();
    drop(fixture);
    let replan = |old, new| {
        prepared.replan("w.yaml".as_ref(), &format!("{LAUNCH}{lines}").replace(old, new), &request())
    };
    assert_eq!(replan("32", "64").unwrap().variants[0].steps[0].geometry.block.count(), 64);
    let Err(PlanError::Failed(failure)) = replan("32", "2048") else { panic!("the block is too large") };
    assert!(failure.diagnostics[0].message.contains("the limit is 1024"));
    assert!(
        matches!(replan("k.ptx", "other.ptx"), Err(PlanError::Unknown { warnings }) if warnings.is_empty())
    );
}
