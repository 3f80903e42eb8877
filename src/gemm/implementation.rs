//! Writes a candidate as the steps that a user could have written by hand.

use serde_json::{Value, json};

use super::catalogue::{Design, Family, Method, partial_problem};
use super::hopper;
use super::packing::Packing;
use super::problem::Problem;
use super::step::{BOX_ROW_BYTES, CandidateStep, Stored};
use crate::diagnostic::Diagnostic;
use crate::gpu::Gpu;
use crate::tensor::DType;

/// The block size of the kernel that adds up the parts of a split.
const ADD_THREADS: u64 = 256;
/// The shared memory of wgmma.cu: its ring of stages, its store buffers, its barriers and room to align them.
const WGMMA_SHARED_BYTES: u64 = (192 + 32 + 1) * 1024 + 256;
/// In wgmma.cu, each warp stores this many rows of `out` at once.
const WGMMA_STORE_ROWS: u64 = 16;
/// mma.cu and simt.cu keep this many steps along k in shared memory.
const MMA_STAGES: u64 = 3;
const SIMT_STAGES: u64 = 2;
/// simt.cu adds this many elements to the height of its tile of `lhs`, to avoid bank conflicts.
const SIMT_PADDING: u64 = 4;

/// How a candidate does its GEMM.
#[derive(Clone, Debug, PartialEq)]
pub enum Implementation {
    /// The candidate launches one or more of klab's own kernels.
    Kernels(Vec<CandidateStep>),
    /// The candidate calls the vendor's library.
    Vendor,
    /// The candidate is the workspace's own `library`. Only a worker can ask that library how to launch its kernel.
    Plugin,
}

/// The buffers, as the workspace names them.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub lhs: &'a str,
    pub rhs: &'a str,
    pub out: &'a str,
    /// The scales of `lhs` and `rhs`.
    pub scales: [Option<&'a str>; 2],
    /// The scratch buffer that the `workspace` key of the `gemm` names.
    pub workspace: Option<&'a str>,
    /// The buffer that holds the index of the slab to write.
    pub slice: Option<&'a str>,
    /// The position of the `gemm` among its variant's steps.
    pub step: usize,
}

impl Operands<'_> {
    /// Returns the name of a scratch buffer that klab allocates. No user's buffer has a dot in its name, and steps on
    /// different streams must not share one.
    pub(super) fn scratch_name(&self, purpose: &str) -> String {
        format!("gemm{}.{purpose}", self.step + 1)
    }

    /// Returns the steps or the call that carry out a method on these buffers.
    pub(super) fn implementation(
        &self,
        method: &Method,
        problem: &Problem,
        gpu: &Gpu,
    ) -> Result<Implementation, Diagnostic> {
        let steps = match method {
            Method::Vendor => return Ok(Implementation::Vendor),
            Method::Plugin => return Ok(Implementation::Plugin),
            Method::Generated(kernel) => hopper::steps(kernel, problem, self)?,
            Method::Whole(design) => self.multiply_steps(design, problem, 1, gpu),
            &Method::Split(design, parts) => {
                let workspace = self.workspace.unwrap_or(self.out);
                let into_workspace = Self { out: workspace, slice: None, ..*self };
                let mut steps = into_workspace.multiply_steps(design, &partial_problem(problem), parts, gpu);
                let keys = json!({
                    "grid": (problem.out.rows * problem.out.columns).div_ceil(ADD_THREADS),
                    "block": ADD_THREADS,
                    "args": [workspace, {"i32": parts}, self.out, self.problem_argument(problem)],
                });
                steps.push(CandidateStep::built_in(format!("add_parts_{}", problem.out.dtype.name()), keys));
                steps
            }
        };
        Ok(Implementation::Kernels(steps))
    }

    /// Returns the steps that pack what the design cannot read, and then multiply with k split into `parts`.
    fn multiply_steps(
        &self,
        design: &Design,
        problem: &Problem,
        parts: u64,
        gpu: &Gpu,
    ) -> Vec<CandidateStep> {
        let mut packing = Packing::default();
        let [lhs, rhs] =
            [("lhs", self.lhs, problem.lhs), ("rhs", self.rhs, problem.rhs)].map(|(role, buffer, matrix)| {
                let stored = Stored::new(buffer, matrix);
                if design.reads(matrix) { stored } else { packing.add(stored, &self.scratch_name(role)) }
            });
        let problem = &Problem { lhs: lhs.matrix, rhs: rhs.matrix, ..*problem };
        let [height, width, k_step] = design.tile;
        let mut tiles = design.tiles(problem.out);
        let mut matrices = [&lhs.buffer, &rhs.buffer, self.out].map(Value::from);
        let shared_bytes = match design.family {
            Family::Wgmma => {
                // Each block loops over tiles, so the grid needs no more than one block for each SM.
                tiles = tiles.min(u64::from(gpu.sms) / design.cluster);
                let store_box = [WGMMA_STORE_ROWS, BOX_ROW_BYTES / problem.out.dtype.size()];
                matrices = [
                    lhs.load_map(height),
                    rhs.load_map(k_step),
                    Stored::new(self.out, problem.out).store_map(problem.slabs, store_box),
                ];
                WGMMA_SHARED_BYTES
            }
            Family::Mma => {
                MMA_STAGES * k_step * (DType::F16.size() * height + problem.rhs.dtype.size() * width)
            }
            Family::Simt => SIMT_STAGES * k_step * DType::F32.size() * (height + SIMT_PADDING + width),
            Family::General => 0,
        };
        let [lhs, rhs, out] = matrices;
        let keys = json!({
            "grid": [tiles * design.cluster, 1, parts],
            "block": design.threads,
            "cluster": (design.cluster > 1).then_some(design.cluster),
            "shared": shared_bytes,
            "args": [lhs, rhs, out, self.problem_argument(problem)],
        });
        let mut steps = packing.steps();
        steps.push(CandidateStep::built_in(
            format!("{} {}", design.name, problem.types()).replace(' ', "_"),
            keys,
        ));
        steps
    }

    /// Returns the argument for the `Problem` struct of common.cuh.
    fn problem_argument(&self, problem: &Problem) -> Value {
        let Problem { lhs, rhs, out, slabs, .. } = *problem;
        let [m, n, k] = problem.sizes();
        let (slabs, slab_stride) = slabs.map_or((1, 0), |slabs| (slabs.count, slabs.stride));
        let pitches = [lhs, rhs, out].map(|matrix| matrix.strides[0]);
        let column_strides = [lhs, rhs].map(|matrix| matrix.strides[1]);
        let sizes = [slabs, m, n, k].into_iter().chain(pitches).chain(column_strides);
        let mut members = vec![json!(self.slice)];
        members.extend(sizes.map(|size| json!({"i32": size})));
        members.push(json!({"i64": slab_stride}));
        json!({"struct": members})
    }
}
