//! Makes seeded workspaces for a `gemm`, with awkward sizes and layouts.

use std::fmt::Write;

use crate::common::Folder;

/// A seeded source of choices, which is SplitMix64.
pub struct Choices(pub u64);

impl Choices {
    /// Returns a number from `low` to `high`, inclusive.
    pub fn between(&mut self, low: u64, high: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        low + (mixed ^ mixed >> 31) % (high - low + 1)
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.between(0, options.len() as u64 - 1) as usize]
    }
}

/// How a matrix lies in the buffer that holds it.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    /// Every row starts on a multiple of 16 bytes, after a gap.
    Aligned,
    /// The pitch and the start are odd.
    Odd,
    /// The elements of a row are not neighbours either.
    Scattered,
}

/// One product. Its operands have other values in their gaps, and its output has a value there that must stay.
pub struct Case {
    /// These are out, lhs and rhs.
    pub types: [&'static str; 3],
    pub sizes: [u64; 3],
    pub is_transposed: [bool; 2],
    /// These are for lhs, rhs and out.
    pub rows: [Rows; 3],
    /// The number of scales that lhs and rhs have.
    pub scales: [u64; 2],
    /// More keys for the `gemm`, each after a comma.
    pub keys: String,
}

impl Case {
    pub fn workspace(&self) -> String {
        let [m, n, k] = self.sizes;
        let mut keys = self.keys.clone();
        let mut buffers = String::new();
        for (operand, (name, shape)) in [("lhs", [m, k]), ("rhs", [k, n])].into_iter().enumerate() {
            let place = Place::of(shape, self.is_transposed[operand], self.rows[operand]);
            buffers += &place.buffers(name, self.types[1 + operand], "{uniform: [-4, 4]}");
            if let count @ 1.. = self.scales[operand] {
                let _ = write!(keys, ", {name}_scale: {name}_scale");
                let _ = writeln!(
                    buffers,
                    "  {name}_scale: {{type: f32, shape: {count}, init: {{uniform: [0.25, 2]}}}}"
                );
            }
        }
        let out = Place::of([m, n], false, self.rows[2]);
        buffers += &out.buffers("out", self.types[0], "{fill: 9984}");
        let (pitch, after_row) = (out.strides[0], out.offset + n);
        let gap = pitch - n;
        format!(
            "gemm: {{lhs: lhs, rhs: rhs, out: out, workspace: room{keys}}}\nbuffers:\n{buffers}  \
               room: {{type: f32, shape: [3, {m}, {n}], access: workspace}}\n  \
               gaps: {{view: all_out, offset: {after_row}, shape: [{m}, {gap}], strides: [{pitch}, 1]}}\n\
             expect: {{gaps: {{expr: 9984, rtol: 0, atol: 0}}}}\n"
        )
    }
}

/// Runs the cases in one klab, and asserts that every candidate passes both checks, with no finding. Returns the
/// candidates' names.
pub fn assert_all_pass(cases: &[Case], options: &[&str]) -> Vec<String> {
    let folder = Folder::new();
    let files = Vec::from_iter((0..cases.len()).map(|index| format!("{index}.yaml")));
    for (file, case) in files.iter().zip(cases) {
        folder.write(file, case.workspace());
    }
    let mut args = vec!["run", "--json", "--no-timing"];
    args.extend(files.iter().map(String::as_str).chain(options.iter().copied()));
    let document = folder.klab(&args).json();
    let runs = document["runs"].as_array().unwrap();
    let mut failures = String::new();
    for run in runs {
        let is_clean = run["diagnostics"].as_array().unwrap().is_empty();
        if run["status"] != "passed" || run["checks"].as_array().unwrap().len() != 2 || !is_clean {
            let workspace = folder.read(run["file"].as_str().unwrap());
            let _ = writeln!(failures, "{}: {}\n{workspace}", run["variant"], run["diagnostics"]);
        }
    }
    assert!(failures.is_empty() && runs.len() >= cases.len(), "{failures}");
    runs.iter().map(|run| run["variant"].as_str().unwrap().to_owned()).collect()
}

/// Where a view lies in its buffer, in elements.
struct Place {
    shape: [u64; 2],
    strides: [u64; 2],
    offset: u64,
    buffer_length: u64,
}

impl Place {
    fn of(shape: [u64; 2], is_transposed: bool, rows: Rows) -> Self {
        let [outer, inner] = if is_transposed { [shape[1], shape[0]] } else { shape };
        let (offset, pitch, step) = match rows {
            Rows::Aligned => (16, (inner + 1).next_multiple_of(16), 1),
            Rows::Odd => (3, (inner + 1) | 1, 1),
            Rows::Scattered => (1, 2 * inner + 1, 2),
        };
        let strides = if is_transposed { [step, pitch] } else { [pitch, step] };
        Self { shape, strides, offset, buffer_length: offset + outer * pitch }
    }

    fn buffers(&self, name: &str, dtype: &str, init: &str) -> String {
        let Self { shape, strides, offset, buffer_length } = self;
        format!(
            "  all_{name}: {{type: {dtype}, shape: {buffer_length}, init: {init}}}\n  \
               {name}: {{view: all_{name}, offset: {offset}, shape: {shape:?}, strides: {strides:?}}}\n"
        )
    }
}

/// Returns a product for a generated kernel. Consecutive numbers go through the layouts, the two ways round and the
/// kinds of cluster, and the rest is random. Tiles have up to `max_width` along B, and sides up to `max_tiles` tiles.
pub fn for_a_tiling(number: u64, max_width: u64, max_tiles: u64) -> Case {
    let choose = &mut Choices(number);
    let is_transposed = [number & 1 != 0, number & 2 != 0];
    let is_swapped = number & 4 != 0;
    let (cast, split, parts) = match number / 8 % 6 {
        0 | 1 => ([1, 1], 1, 1),
        2 | 3 => (choose.pick(&[[2, 1], [1, 2], [2, 2]]), 1, choose.pick(&[1, 1, 3])),
        4 => ([1, 1], choose.between(2, 8), 1),
        _ => ([1, 1], choose.between(1, 3), choose.between(2, 5)),
    };
    let types = choose.pick(&[
        ["bf16"; 3],
        ["bf16"; 3],
        ["f16"; 3],
        ["f32", "bf16", "bf16"],
        ["bf16", "f8e4m3", "f8e4m3"],
        ["f32", "f8e5m2", "f8e4m3"],
    ]);
    let is_fp8 = types[1].starts_with("f8");
    let operand_rows = [Rows::Aligned, Rows::Aligned, Rows::Aligned, Rows::Odd, Rows::Scattered];
    let rows = [choose.pick(&operand_rows), choose.pick(&operand_rows), choose.pick(&operand_rows[1..4])];

    let b = usize::from(!is_swapped);
    let is_k_major = is_fp8 || rows[b] == Rows::Scattered || is_transposed[b] == (b == 1);
    let unit = if is_k_major { 8 * cast[1 - b] } else { 64 };
    let warpgroups = choose.pick(&[1, 1, 2, 2, 3]);
    let widest = match (warpgroups, is_fp8 || split > 1) {
        (3, true) => 80,
        (_, true) => 128,
        (3, false) => 192,
        (_, false) => 256,
    };
    let mut tile = [64 * warpgroups; 2];
    tile[b] = unit * choose.between(1, widest.min(max_width) / unit);

    let [m, mut n] = tile.map(|side| choose.between(2, side * max_tiles));
    if choose.pick(&[true, true, false]) {
        n = n.next_multiple_of(8);
    }
    let step = if is_fp8 { 128 } else { 64 };
    let k = (split * parts - 1) * step + choose.between(2, max_tiles * step);
    let scales = [m, n].map(|length| if is_fp8 { choose.pick(&[0, 1, length]) } else { 0 });

    let mut name = format!("{}_{}x{}", if is_swapped { "swap" } else { "tile" }, tile[0], tile[1]);
    if cast != [1, 1] {
        let _ = write!(name, "_cast{}x{}", cast[0], cast[1]);
    }
    for (word, count) in [("split", split), ("parts", parts)] {
        if count > 1 {
            let _ = write!(name, "_{word}{count}");
        }
    }
    Case { types, sizes: [m, n, k], is_transposed, rows, scales, keys: format!(", candidate: {name}") }
}
