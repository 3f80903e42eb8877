//! A candidate as the launches that a user could have written by hand.

use super::catalogue::{Design, Family, GENERAL, of_parts};
use super::{Candidate, Problem};
use crate::gpu::Gpu;
use crate::workspace::model::{Arg, Axes, Extent, Kernel, Launch, Script, TensorMap};
use crate::workspace::{Located, Span, Text};

const ADD_THREADS: u64 = 256;
/// The ring of stages, the store buffers and the barriers of wgmma.cu, and room to align them.
const WGMMA_SHARED: u64 = (192 + 32 + 1) * 1024 + 256;

/// The buffers, by name. All that is made for them is placed at `span`.
pub struct Operands<'a> {
    pub lhs: &'a Text,
    pub rhs: &'a Text,
    pub out: &'a Text,
    pub workspace: Option<&'a Text>,
    pub slice: Option<&'a Text>,
    pub library: Option<&'a Text>,
    pub build: Option<&'a Script>,
    pub span: Span,
}

fn source(family: Family) -> (&'static str, &'static str) {
    match family {
        Family::Wgmma => ("gemm/wgmma.ptx", include_str!("../../kernels/gemm/wgmma.ptx")),
        Family::Mma => ("gemm/mma.ptx", include_str!("../../kernels/gemm/mma.ptx")),
        Family::Simt => ("gemm/simt.ptx", include_str!("../../kernels/gemm/simt.ptx")),
        Family::General => ("gemm/general.ptx", include_str!("../../kernels/gemm/general.ptx")),
    }
}

impl Operands<'_> {
    pub fn launches(&self, candidate: Candidate, problem: &Problem, gpu: &Gpu) -> Vec<Launch> {
        match candidate {
            Candidate::Whole(design) => vec![self.multiply(design, problem, self.out, 1, gpu)],
            // The general kernel's launch carries the operands and the sizes to the library.
            Candidate::Vendor => {
                let launch = self.multiply(&GENERAL, problem, self.out, 1, gpu);
                vec![Launch { name: Some(self.text("cublasGemmEx")), by_vendor: true, ..launch }]
            }
            Candidate::Plugin => vec![self.plugin()],
            Candidate::Split(design, parts) => {
                let workspace = self.workspace.unwrap_or(self.out);
                let args = [
                    Arg::Bare(workspace.clone()),
                    self.int(parts),
                    Arg::Bare(self.out.clone()),
                    self.sizes(problem),
                ];
                let entry = format!("add_parts_{}", problem.types.0[0].name());
                let blocks = (problem.m * problem.n).div_ceil(ADD_THREADS);
                vec![
                    self.multiply(design, &of_parts(problem), workspace, parts, gpu),
                    self.launch(Family::General, entry, [blocks, 1, 1], ADD_THREADS, args),
                ]
            }
        }
    }

    /// Its dimensions only hold the place of those that the plug-in will ask for.
    fn plugin(&self) -> Launch {
        let operands = [Some(self.lhs), Some(self.rhs), Some(self.out), self.workspace, self.slice];
        let args = operands.map(|buffer| self.here(buffer.cloned().map_or(Arg::Null, Arg::Bare)));
        Launch {
            span: self.library.map_or(self.span, |library| library.span),
            kernel: self.library.cloned().map(Kernel::Plugin),
            build: self.build.cloned(),
            extent: Some(Extent { axes: self.axes([1; 3]), counts_threads: false }),
            block: Some(self.axes([1; 3])),
            args: Some(self.here(args.into())),
            ..Launch::default()
        }
    }

    fn multiply(&self, design: &Design, problem: &Problem, out: &Text, parts: u64, gpu: &Gpu) -> Launch {
        let ([out_type, _, rhs_type], [height, width, step]) = (problem.types.0, design.tile);
        let mut tiles = design.tiles(problem);
        let mut matrices = [self.lhs, self.rhs, out].map(|buffer| Arg::Bare(buffer.clone()));
        let shared = match design.family {
            Family::Wgmma => {
                // Its blocks are persistent.
                tiles = tiles.min(u64::from(gpu.sms) / design.cluster);
                let stored = [1, 16, 128 / out_type.size()];
                matrices = [
                    self.map(self.lhs, &[height, step]),
                    self.map(self.rhs, &[step, 64]),
                    self.map(out, &stored),
                ];
                WGMMA_SHARED
            }
            Family::Mma => 3 * step * (2 * height + rhs_type.size() * width),
            Family::Simt => 2 * step * 4 * (height + 4 + width),
            Family::General => 0,
        };
        let entry = format!("{} {}", design.name, problem.types).replace(' ', "_");
        let [lhs, rhs, out] = matrices;
        let grid = [tiles * design.cluster, 1, parts];
        Launch {
            shared: Some(self.text(shared)),
            cluster: (design.cluster > 1).then(|| self.axes([design.cluster, 1, 1])),
            ..self.launch(design.family, entry, grid, design.threads, [lhs, rhs, out, self.sizes(problem)])
        }
    }

    fn launch(&self, family: Family, entry: String, grid: [u64; 3], threads: u64, args: [Arg; 4]) -> Launch {
        let (name, ptx) = source(family);
        Launch {
            span: self.span,
            kernel: Some(Kernel::Builtin { name, ptx, span: self.span }),
            entry: Some(self.text(entry)),
            extent: Some(Extent { axes: self.axes(grid), counts_threads: false }),
            block: Some(self.axes([threads, 1, 1])),
            args: Some(self.here(args.map(|arg| self.here(arg)).into())),
            ..Launch::default()
        }
    }

    /// `Problem` of common.cuh.
    fn sizes(&self, problem: &Problem) -> Arg {
        let slice = self
            .slice
            .filter(|_| problem.slabs.is_some())
            .map_or(Arg::Null, |slice| Arg::Bare(slice.clone()));
        let sizes = [problem.slabs.unwrap_or(1), problem.m, problem.n, problem.k].map(|size| self.int(size));
        Arg::Struct {
            members: [slice].into_iter().chain(sizes).map(|member| self.here(member)).collect(),
            align: None,
        }
    }

    fn map(&self, buffer: &Text, box_shape: &[u64]) -> Arg {
        Arg::TensorMap(Box::new(TensorMap {
            buffer: buffer.clone(),
            box_shape: Some(self.here(box_shape.iter().map(|size| self.text(size)).collect())),
            as_one_slab: box_shape.len() == 3 && self.slice.is_none(),
            dtype: None,
            element_strides: None,
            swizzle: Some(self.text(128)),
            interleave: None,
            l2_promotion: Some(self.text(128)),
            nan_fill: None,
        }))
    }

    fn int(&self, value: u64) -> Arg {
        Arg::Scalar { dtype: self.text("i32"), value: self.text(value) }
    }

    fn axes(&self, sizes: [u64; 3]) -> Axes {
        self.here(sizes.map(|size| Some(self.text(size))))
    }

    fn text(&self, value: impl ToString) -> Text {
        self.here(value.to_string().into())
    }

    fn here<T>(&self, value: T) -> Located<T> {
        Located { value, span: self.span }
    }
}
