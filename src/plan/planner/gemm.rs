//! Rewrites a workspace that uses `gemm` as one that spells out every candidate, so that the rest of the planner need not know.

use super::names::unknown;
use super::{Planner, Request, Shared};
use crate::diagnostic::Diagnostic;
use crate::gemm::{Candidate, Operands, Problem, Types, candidates};
use crate::plan::{Buffer, Element};
use crate::tensor::DType;
use crate::workspace::model::{self, Expect, Expected, Gemm, Launch, Layer};
use crate::workspace::{Located, Problems, Text, Workspace};

/// The kernels index a row with an i32, and a tile may hang over the edge.
const LONGEST_SIDE: u64 = (1 << 31) - 1024;

pub fn is_used(workspace: &Workspace) -> bool {
    let layers = workspace.variants.iter().map(|(_, layer)| layer).chain([&workspace.top]);
    layers
        .flat_map(|layer| layer.steps.iter().flatten().chain([&layer.launch]))
        .any(|launch| launch.gemm.is_some())
}

pub fn expanded(
    workspace: &Workspace,
    request: &Request,
    shared: &mut Shared,
    problems: &mut Problems,
) -> Option<Workspace> {
    let top = Layer { vars: workspace.top.vars.clone(), ..Layer::default() };
    let mut expanded = Workspace { top, variants: Vec::new(), ..workspace.clone() };
    let plain = (Text { value: "".into(), span: workspace.top.launch.span }, Layer::default());
    for (name, layer) in workspace.variants.iter().chain(workspace.variants.is_empty().then_some(&plain)) {
        let mut planner = Planner::new(workspace, layer, request, shared, problems.errors() == 0);
        let choices = planner.choices(&mut expanded);
        planner
            .problems
            .into_iter()
            .filter(|_| choices.is_none())
            .for_each(|(span, problem)| problems.add(span, problem));
        for (candidate, steps) in choices? {
            let parts: Vec<&str> =
                [name.as_str(), candidate].into_iter().filter(|part| !part.is_empty()).collect();
            let layer = Layer { vars: layer.vars.clone(), launch: Launch::default(), steps: Some(steps) };
            expanded.variants.push((Text { value: parts.join("/").into(), span: name.span }, layer));
        }
    }
    Some(expanded)
}

impl Planner<'_, '_> {
    /// The steps of this variant with each candidate of its first `gemm`. A later one takes its plug-in, or the catalogue's first choice.
    fn choices(&mut self, expanded: &mut Workspace) -> Option<Vec<(&'static str, Vec<Launch>)>> {
        let (launches, mut choices) = (self.launches.clone(), vec![("", Vec::new())]);
        for launch in launches.iter() {
            let Some(gemm) = &launch.gemm else {
                choices.iter_mut().for_each(|(_, steps)| steps.push(launch.clone()));
                continue;
            };
            let problem = self.problem(gemm)?;
            if launches.len() == 1 {
                imply_check_and_work(gemm, &problem, expanded);
            }
            let Gemm { lhs, rhs, out, span, .. } = gemm;
            let operands = Operands {
                lhs,
                rhs,
                out,
                workspace: gemm.workspace.as_ref(),
                slice: gemm.slice.as_ref(),
                library: gemm.library.as_ref(),
                build: gemm.build.as_ref(),
                span: *span,
            };
            let mut accepting = self.accepting(gemm, &problem)?;
            let is_first = choices[0].0.is_empty();
            if !is_first {
                let own = accepting.iter().position(|(_, candidate)| *candidate != Candidate::Vendor);
                let plugin = accepting.iter().position(|(_, candidate)| *candidate == Candidate::Plugin);
                accepting = vec![accepting[plugin.or(own).unwrap_or(0)]];
            }
            let extend = |(name, steps): &(&'static str, Vec<Launch>),
                          (candidate_name, candidate): (&'static str, Candidate)| {
                let mut own = operands.launches(candidate, &problem, self.gpu);
                own[0].zero.clone_from(&launch.zero);
                own.iter_mut().for_each(|own| {
                    (own.stream, own.repeat) = (launch.stream.clone(), launch.repeat.clone())
                });
                (if is_first { candidate_name } else { name }, [&steps[..], &own].concat())
            };
            choices = choices
                .iter()
                .flat_map(|choice| accepting.iter().map(move |candidate| extend(choice, *candidate)))
                .collect();
        }
        Some(choices)
    }

    fn accepting(&mut self, gemm: &Gemm, problem: &Problem) -> Option<Vec<(&'static str, Candidate)>> {
        let mut all = candidates(problem, self.gpu);
        all.extend(gemm.library.as_ref().map(|_| ("library", Ok(Candidate::Plugin))));
        let mut span = gemm.span;
        if let Some(text) = &gemm.candidate {
            let wanted = self.fill(text)?;
            if all.iter().all(|(name, _)| *name != wanted) {
                return self
                    .refuse(text.span, unknown("candidate", &wanted, all.iter().map(|(name, _)| *name)));
            }
            all.retain(|(name, _)| *name == wanted);
            span = text.span;
        }
        let accepting: Vec<_> =
            all.iter().filter_map(|(name, found)| Some((*name, *found.as_ref().ok()?))).collect();
        if accepting.is_empty() {
            let reasons: Vec<String> = all
                .iter()
                .filter_map(|(name, found)| Some(format!("`{name}` {}", found.as_ref().err()?)))
                .collect();
            let Problem { types, m, n, k, .. } = problem;
            let message =
                format!("no kernel for {types} at {m}×{n}×{k} on {}: {}", self.gpu.name, reasons.join("; "));
            return self.refuse(span, Diagnostic::error(message));
        }
        Some(accepting)
    }

    fn problem(&mut self, gemm: &Gemm) -> Option<Problem> {
        let matrices = self.each([&gemm.out, &gemm.lhs, &gemm.rhs], |planner, name| {
            Some(planner.contiguous(name, "gemm")?.1)
        });
        let workspace =
            self.optional(gemm.workspace.as_ref(), |planner, name| Some(planner.contiguous(name, "gemm")?.1));
        self.optional(gemm.slice.as_ref(), |planner, name| {
            let (_, slice) = planner.buffer_named(name)?;
            let error = Diagnostic::error(format!(
                "`slice` takes a buffer of one i32, and `{}` is {}",
                slice.name,
                slice.signature()
            ));
            planner.accept(
                name.span,
                (slice.element == Element::Scalar(DType::I32) && slice.len() == 1).then_some(()).ok_or(error),
            )
        })?;
        let ([out, lhs, rhs], workspace): ([Buffer; 3], _) = (matrices?.try_into().ok()?, workspace?);
        let types = self.accept(gemm.span, Types::new([&out, &lhs, &rhs].map(Buffer::dtype)))?;
        let (slabs, m, n, k) = match (&out.shape[..], &lhs.shape[..], &rhs.shape[..], &gemm.slice) {
            (&[m, n], &[rows, k], &[depth, columns], None) if [m, n, k] == [rows, columns, depth] => {
                (None, m, n, k)
            }
            (&[slabs, m, n], &[rows, k], &[depth, columns], Some(_))
                if [m, n, k] == [rows, columns, depth] =>
            {
                (Some(slabs), m, n, k)
            }
            _ => {
                let error = Diagnostic::error(format!(
                    "{:?} × {:?} does not make {:?}",
                    lhs.shape, rhs.shape, out.shape
                ));
                return self.refuse(
                    gemm.span,
                    error.help(
                        "`lhs` is [m, k], `rhs` [k, n], and `out` [m, n] or, with `slice`, [slabs, m, n]",
                    ),
                );
            }
        };
        if [m, n, k, slabs.unwrap_or(1)].iter().any(|side| !(1..=LONGEST_SIDE).contains(side)) {
            return self.refuse(
                gemm.span,
                Diagnostic::error(format!(
                    "m, n and k go from 1 to {LONGEST_SIDE}, and are {m}, {n} and {k}"
                )),
            );
        }
        let written = [&out].into_iter().chain(&workspace);
        let others =
            |buffer| [&lhs, &rhs, &out].into_iter().filter(move |other| !std::ptr::eq(*other, buffer));
        if let Some((a, b)) =
            written.flat_map(|a| others(a).map(move |b| (a, b))).find(|(a, b)| a.slice.overlaps(b.slice))
        {
            let error = Diagnostic::error(format!(
                "`{}` is written while `{}` is in use, so they cannot overlap",
                a.name, b.name
            ));
            return self.refuse(gemm.span, error);
        }
        let aligned = [&out, &lhs, &rhs]
            .into_iter()
            .chain(&workspace)
            .all(|buffer| buffer.slice.offset.is_multiple_of(16));
        let workspace_bytes =
            workspace.filter(|it| it.slice.offset.is_multiple_of(4)).map(|it| it.slice.size);
        Some(Problem { types, m, n, k, slabs, aligned, workspace_bytes })
    }
}

/// Where the workspace does not say otherwise, `out` is checked and the work is known.
fn imply_check_and_work(gemm: &Gemm, problem: &Problem, expanded: &mut Workspace) {
    let text = |value: String| Text { value: value.into(), span: gemm.span };
    let [out, lhs, rhs] = [&gemm.out, &gemm.lhs, &gemm.rhs].map(Text::as_str);
    if expanded.expect.iter().all(|(name, _)| name.as_str() != out) {
        let expected = match &gemm.slice {
            None => Expected::Matmul([gemm.lhs.clone(), gemm.rhs.clone()]),
            Some(slice) => {
                // The other slabs must stay as they were, which poison could not show.
                let declared = expanded
                    .buffers
                    .iter_mut()
                    .filter(|(name, _)| name.as_str() == out)
                    .flat_map(|(_, buffer)| buffer);
                for buffer in declared.filter(|buffer| buffer.view.is_none()) {
                    buffer.init.get_or_insert(Located { value: model::Init::Zeros, span: gemm.span });
                }
                let product = format!("sum(gemm_k, dim({lhs}, 1), {lhs}[i1, gemm_k] * {rhs}[gemm_k, i2])");
                Expected::Expr(text(format!("if(i0 == {}[0], {product}, {out}[i])", slice.as_str())))
            }
        };
        let expected = Located { value: expected, span: gemm.span };
        let expect = Expect { expected, rtol: None, atol: None, rel_l2: None, any_order: false, count: None };
        expanded.expect.push((gemm.out.clone(), expect));
    }
    let [out_size, lhs_size, rhs_size] = problem.types.0.map(DType::size);
    let (rows, columns) = (format!("dim({lhs}, 0)"), format!("dim({rhs}, 1)"));
    expanded.work_flops.get_or_insert(text(format!("2 * len({lhs}) * {columns}")));
    let bytes =
        format!("{lhs_size} * len({lhs}) + {rhs_size} * len({rhs}) + {out_size} * {rows} * {columns}");
    expanded.work_bytes.get_or_insert(text(bytes));
}
