//! Plans a step's grid, block, cluster and shared memory, and explains each value that the driver would refuse.

use super::Planner;
use super::triton_call::grid_in_blocks;
use super::values::Allowed;
use crate::diagnostic::{Code, Diagnostic};
use crate::gpu::{Dim3, Geometry};
use crate::kernel::{Artifact, Entry};
use crate::plan::{LateGrid, fit};
use crate::workspace::Text;
use crate::workspace::model::{self, Axes, LaunchSize, StepKeys};

/// A compiled module, and the entry in it that a step launches.
pub type Kernel<'k> = (&'k Artifact, &'k Entry);

/// A grid whose sizes are known while planning, or only once the kernel is loaded.
enum Grid {
    Now([u64; 3]),
    Late(LateGrid),
}

impl Planner<'_, '_> {
    /// Plans the launch geometry. A late grid is left as one block, for `fit` to fill in.
    pub fn dimensions(
        &mut self,
        keys: &StepKeys,
        kernel: Option<Kernel>,
    ) -> Option<(Geometry, Option<LateGrid>)> {
        let hints = kernel.and_then(|(artifact, _)| artifact.hints.as_ref());
        let block = self.block(keys, kernel);
        let cluster = self.cluster(keys, kernel);
        let shared = self.dynamic_shared(keys, kernel);
        let carveout = self.optional(keys.carveout.as_ref(), |planner, text| {
            let percent = Text { value: text.as_str().trim_end_matches('%').into(), span: text.span };
            Some(planner.whole_number(&percent, "the `carveout` percentage", 0..=100)? as u8)
        });
        let Some(extent) = &keys.extent else {
            let help = "give the blocks, as `grid: cdiv(n, 256)`, or the total, as `threads: n`";
            return self.missing(keys, "this launch has no `grid`", help);
        };
        let grid = self.grid(&grid_in_blocks(extent, kernel.map(|(artifact, _)| artifact)));
        let mut geometry = Geometry::new(Dim3::ONE, block.unwrap_or(Dim3::ONE));
        geometry.cluster = cluster.flatten();
        let late_grid = match grid? {
            Grid::Late(late) => Some(late),
            // Threads cannot be turned into blocks without the block, whose error has been reported.
            Grid::Now(_) if extent.counts_threads && block.is_none() => None,
            Grid::Now(sizes) => {
                geometry = self.accept(
                    extent.axes.span,
                    fit::with_grid(geometry, sizes, extent.counts_threads, self.gpu),
                )?;
                None
            }
        };
        let cooperative = match &keys.cooperative {
            Some(given) => given.value,
            None => hints.is_some_and(|hints| hints.cooperative),
        };
        Some((
            Geometry {
                block: block?,
                cluster: cluster?,
                shared: shared?,
                carveout: carveout?,
                cooperative,
                starts_early: matches!(keys.kernel, Some(model::Kernel::Builtin { starts_early: true, .. })),
                ..geometry
            },
            late_grid,
        ))
    }

    /// Refuses `32x8` and `32, 8`, which people write for a list.
    pub fn check_not_list(&mut self, text: &Text) -> Option<()> {
        let parts: Vec<_> = text.as_str().split(['x', 'X', '×', ',']).map(str::trim).collect();
        let is_word =
            |part: &&str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_count = |part: &&str| part.parse::<u64>().is_ok_and(|count| count > 0);
        let by_comma: Vec<_> = text.as_str().split(',').map(str::trim).collect();
        let parts = if by_comma.len() > 1 && by_comma.iter().all(is_word) {
            by_comma
        } else if parts.len() > 1 && parts.iter().all(is_count) {
            parts
        } else {
            return Some(());
        };
        let help = format!("for several axes write `[{}]`; a comma cannot group digits", parts.join(", "));
        self.refuse(
            text.span,
            Diagnostic::error(Code::InvalidLaunch, format!("`{}` is not one number", text.value)).help(help),
        )
    }

    /// Evaluates up to three axes of `key`. An axis that is left out is 1.
    fn sizes(&mut self, axes: &Axes, key: &str, max: u64) -> Option<[u64; 3]> {
        let several = axes.value.iter().flatten().count() > 1;
        let sizes = self.each(axes.value.iter().zip(fit::AXES), |planner, (text, axis)| {
            let Some(text) = text else { return Some(1) };
            planner.check_not_list(text)?;
            planner.whole_number(text, &if several { format!("{key} {axis}") } else { key.into() }, 1..=max)
        });
        sizes?.try_into().ok()
    }

    fn dim3(&mut self, axes: &Axes, key: &str) -> Option<Dim3> {
        Some(Dim3(self.sizes(axes, key, u32::MAX.into())?.map(|size| size as u32)))
    }

    /// Evaluates the `grid` or `threads` key. If any axis depends on occupancy, all three become formulas
    /// that the worker evaluates.
    fn grid(&mut self, extent: &LaunchSize) -> Option<Grid> {
        let axes = extent
            .axes
            .value
            .clone()
            .map(|axis| axis.unwrap_or(Text { value: "1".into(), span: extent.axes.span }));
        let late = self.each(&axes, |planner, axis| {
            planner.check_not_list(axis).and_then(|()| planner.late_expression(axis))
        })?;
        if late.iter().all(Option::is_none) {
            return self
                .sizes(&extent.axes, if extent.counts_threads { "threads" } else { "grid" }, u64::MAX)
                .map(Grid::Now);
        }
        let axes = self.each(axes.iter().zip(late), |planner, (axis, spliced)| {
            let text = Text { value: spliced.map_or(axis.value.clone(), Into::into), span: axis.span };
            let formula = planner.formula(&text, &[], Allowed::Occupancy)?;
            if !formula.reads().is_empty() {
                let error = Diagnostic::error(Code::InvalidLaunch, "a grid cannot read a buffer's elements");
                return planner.refuse(axis.span, error);
            }
            Some(formula)
        })?;
        Some(Grid::Late(LateGrid { axes, counts_threads: extent.counts_threads }))
    }

    /// Plans the block, which must suit the GPU and the kernel's launch bounds.
    fn block(&mut self, keys: &StepKeys, kernel: Option<Kernel>) -> Option<Dim3> {
        let required = kernel.and_then(|(artifact, entry)| {
            entry.bounds.required_block.or(artifact.hints.as_ref().map(|hints| hints.block))
        });
        let Some(axes) = &keys.block else {
            // Without the kernel, it is unknown whether it requires a block, so nothing is reported.
            kernel?;
            let help = "give the threads in a block, as `block: 256`";
            return required.or_else(|| {
                self.missing(keys, "this launch has no `block`, and its kernel requires none", help)
            });
        };
        let block = self.dim3(axes, "block")?;
        let limits = &self.gpu.limits;
        let described = fit::product("block", block, "thread");
        let too_long = (0..3).find(|&axis| block.0[axis] > limits.block[axis]);
        let max = kernel
            .and_then(|(_, entry)| entry.bounds.max_threads)
            .filter(|max| block.count() > (*max).into());
        let error = if block.count() > limits.threads_per_block.into() {
            Diagnostic::error(
                Code::InvalidLaunch,
                format!("{described}; the limit is {}", limits.threads_per_block),
            )
        } else if let Some(axis) = too_long {
            Diagnostic::error(
                Code::InvalidLaunch,
                format!(
                    "block {block} has {} threads along {}; the limit there is {}",
                    block.0[axis],
                    fit::AXES[axis],
                    limits.block[axis]
                ),
            )
        } else if let Some(required) = required.filter(|required| *required != block) {
            if block == Dim3::ONE {
                let warning = Diagnostic::warning(
                    Code::InvalidLaunch,
                    format!("the driver takes a block of 1 to mean the {required} that the kernel requires"),
                );
                self.report(axes.span, warning.help("leave `block` out"));
                return Some(required);
            }
            Diagnostic::error(
                Code::InvalidLaunch,
                format!("{described}; the kernel requires exactly {required} (.reqntid)"),
            )
            .help("leave `block` out")
        } else if let Some(max) = max {
            Diagnostic::error(
                Code::InvalidLaunch,
                format!("{described}; the kernel allows at most {max} (.maxntid)"),
            )
            .help("use a smaller block, or raise the kernel's __launch_bounds__")
        } else {
            return Some(block);
        };
        self.refuse(axes.span, error)
    }

    /// Plans the cluster. Returns `Some(None)` for a launch without clusters.
    fn cluster(&mut self, keys: &StepKeys, kernel: Option<Kernel>) -> Option<Option<Dim3>> {
        let bounds = kernel.map(|(_, entry)| entry.bounds).unwrap_or_default();
        let required =
            bounds.required_cluster.or(kernel.and_then(|(artifact, _)| artifact.hints.as_ref()?.cluster));
        let span = keys.cluster.as_ref().map_or(keys.span, |axes| axes.span);
        let Some(cluster) =
            self.optional(keys.cluster.as_ref(), |planner, axes| planner.dim3(axes, "cluster"))?.or(required)
        else {
            let error = Diagnostic::error(
                Code::InvalidLaunch,
                "the kernel must be launched in clusters (.explicitcluster), and there is no `cluster`",
            );
            return if bounds.explicit_cluster {
                self.refuse(span, error.help("add one, as `cluster: 2`"))
            } else {
                Some(None)
            };
        };
        let described = fit::product("cluster", cluster, "block");
        let limit = self.gpu.limits.cluster;
        let gpu_has_clusters = limit > 0;
        let error = if let Some(required) = required.filter(|required| *required != cluster) {
            Diagnostic::error(
                Code::InvalidLaunch,
                format!("{described}; the kernel requires exactly {required} (.reqnctapercluster)"),
            )
            .help("leave `cluster` out")
        } else if !gpu_has_clusters && cluster == Dim3::ONE {
            return Some(None);
        } else if !gpu_has_clusters {
            Diagnostic::error(
                Code::InvalidLaunch,
                format!("{described}, but {} ({}) has no clusters", self.gpu.name, self.gpu.arch),
            )
            .help("they need sm_90 or later")
        } else if cluster.count() > limit.into() {
            Diagnostic::error(Code::InvalidLaunch, format!("{described}; the limit is {limit}"))
        } else if let Some(max) = bounds.max_cluster_blocks.filter(|max| cluster.count() > (*max).into()) {
            Diagnostic::error(
                Code::InvalidLaunch,
                format!("{described}; the kernel allows at most {max} (.maxclusterrank)"),
            )
        } else {
            return Some(Some(cluster));
        };
        self.refuse(span, error)
    }

    /// Plans the bytes of dynamic shared memory, which default to what Triton's metadata asks for.
    fn dynamic_shared(&mut self, keys: &StepKeys, kernel: Option<Kernel>) -> Option<u32> {
        let needed = kernel.and_then(|(artifact, _)| artifact.hints.as_ref()).map_or(0, |hints| hints.shared);
        let span = keys.shared.as_ref().map_or(keys.span, |text| text.span);
        let given = self.optional(keys.shared.as_ref(), |planner, text| {
            planner.whole_number(text, "`shared`", 0..=u64::MAX)
        })?;
        let shared = given.unwrap_or(needed.into());
        if shared < needed.into() {
            let error = Diagnostic::error(
                Code::InvalidLaunch,
                format!("`shared` is {shared} bytes, and Triton's metadata asks for {needed}"),
            );
            return self.refuse(span, error.help("leave `shared` out"));
        }
        let static_bytes = kernel.map_or(0, |(_, entry)| entry.resources.static_shared);
        self.accept(span, fit::check_shared(static_bytes, shared, self.gpu))?;
        Some(shared as u32)
    }
}
