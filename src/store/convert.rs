//! Converts between klab's own types, which may change, and those of a record, which may not.

use super::record::{self, Hash, KernelOrigin, TensorOrigin};
use crate::blob::ContentId;
use crate::diagnostic::{Diagnostic, Status};
use crate::gpu::Dim3;
use crate::ids::BufferId;
use crate::kernel::{self, LaunchHints, Scratch, Source, TensorDescriptor};
use crate::outcome::{DeviceInfo, LaunchReport, VariantResult};
use crate::plan::{Access, ArgValue, Element, Origin, Step, Variant};
use crate::tensor::DType;

pub(super) fn error_messages(diagnostics: &[Diagnostic]) -> Vec<String> {
    diagnostics.iter().filter(|found| found.is_error()).map(|error| error.message.clone()).collect()
}

impl record::Variant {
    pub fn of(variant: &Variant, result: &VariantResult, status: Status) -> Self {
        let checks = result.checks.iter().map(|check| record::Check {
            buffer: variant.buffers[check.buffer].name.clone(),
            passed: check.passed && !result.has_failed_later(variant, check.buffer),
            weak: check.weak,
            compared: check.comparison.compared,
            failed: check.comparison.failed,
            max_abs_error: Some(check.comparison.max_abs_error).filter(|error| error.is_finite()),
        });
        let buffers =
            BufferId::enumerate(variant.buffers.iter().zip(&result.buffers)).map(|(id, (buffer, report))| {
                let is_written_or_checked =
                    report.changed || variant.checks.iter().any(|check| check.buffer == id);
                record::Buffer {
                    name: buffer.name.clone(),
                    dtype: buffer.dtype().name().into(),
                    shape: buffer.scalar_shape(),
                    output: is_written_or_checked
                        && buffer.access != Some(Access::Workspace)
                        && buffer.element != Element::Pointer,
                    digest: format!("{:016x}", report.survey.digest),
                    hash: None,
                }
            });
        let launches = variant.steps.iter().zip(&result.launches);
        let groups = variant.groups.iter().zip(&result.groups).map(|(group, report)| record::Group {
            steps: group.steps.clone().collect(),
            repeat: group.repeat,
            until: group.until.as_ref().map(|until| until.text.clone()),
            rounds: report.rounds,
        });
        Self {
            name: variant.name.clone(),
            status: status.into(),
            vars: variant.vars.clone(),
            gemms: variant.gemms.iter().map(record::Gemm::from).collect(),
            launches: launches.map(|(step, report)| stored_launch(variant, step, report)).collect(),
            groups: groups.collect(),
            checks: checks.collect(),
            buffers: buffers.collect(),
            timing: result.timing.as_ref().map(|timing| record::Timing {
                method: timing.method.name().into(),
                cache: timing.cache.name().into(),
                median_us: timing.summary.median,
                samples_us: timing.samples_us.clone(),
                tick_us: timing.coarse_timer.map(|timer| timer.tick_us),
                offset_error_us: timing.coarse_timer.map(|timer| timer.offset_error_us),
            }),
            problems: error_messages(&result.diagnostics),
        }
    }
}

fn stored_launch(variant: &Variant, step: &Step, report: &LaunchReport) -> record::StoredLaunch {
    let args = step.args.iter().map(|arg| match &arg.value {
        ArgValue::Buffer(id) => variant.buffers[*id].name.clone(),
        ArgValue::Other { text, .. } => text.clone(),
    });
    let LaunchReport { geometry, resources, .. } = report;
    record::StoredLaunch {
        name: step.name.clone(),
        entry: step.symbol().into(),
        grid: geometry.grid.0,
        block: geometry.block.0,
        cluster: geometry.cluster.map(|cluster| cluster.0),
        shared: geometry.shared,
        carveout: geometry.carveout,
        cooperative: geometry.cooperative,
        args: args.collect(),
        registers: resources.registers(),
        spill_bytes: resources.spill_bytes(),
        static_shared: resources.static_shared,
        blocks_per_sm: report.occupancy.blocks_per_sm,
        counters: report.counters.as_ref().map(Into::into),
        stalls: report.stalls.as_ref().map(Into::into),
    }
}

impl From<&DeviceInfo> for record::Device {
    fn from(device: &DeviceInfo) -> Self {
        Self {
            kind: device.kind.name().into(),
            name: device.name.clone(),
            gpu: device.gpu.name.clone(),
            arch: device.gpu.arch.to_string(),
            sms: device.gpu.sms,
            memory: device.gpu.memory,
            l2: device.gpu.l2,
            driver: device.driver.clone(),
        }
    }
}

impl From<&LaunchHints> for record::Triton {
    fn from(hints: &LaunchHints) -> Self {
        let scratch = |&Scratch { bytes_per_block, align }| record::Scratch { bytes_per_block, align };
        let descriptor = |TensorDescriptor { box_shape, element_bytes, swizzle, is_padded_fp4 }| {
            record::Descriptor { box_shape, element_bytes, swizzle, is_padded_fp4 }
        };
        let assumption = |assumed: &kernel::Assumption| record::Assumption {
            element: assumed.element.map(|dtype| dtype.name().into()),
            multiple_of: assumed.multiple_of,
        };
        let parameter = |kernel::JitParameter { name, number }| record::JitParameter {
            name,
            number: number.map(|number| (number.dtype, number.value)),
        };
        Self {
            assumptions: hints.assumptions.iter().map(assumption).collect(),
            parameters: hints.jit_parameters.clone().map(|all| all.into_iter().map(parameter).collect()),
            block: hints.block.0,
            shared: hints.shared,
            cluster: hints.cluster.map(|cluster| cluster.0),
            cooperative: hints.cooperative,
            scratch: hints.scratch.iter().map(scratch).collect(),
            descriptors: hints.descriptors.iter().cloned().map(descriptor).collect(),
        }
    }
}

impl From<&record::Triton> for LaunchHints {
    fn from(saved: &record::Triton) -> Self {
        let descriptor = |record::Descriptor { box_shape, element_bytes, swizzle, is_padded_fp4 }| {
            TensorDescriptor { box_shape, element_bytes, swizzle, is_padded_fp4 }
        };
        let scratch = |&record::Scratch { bytes_per_block, align }| Scratch { bytes_per_block, align };
        let assumption = |assumed: &record::Assumption| kernel::Assumption {
            element: assumed.element.as_deref().and_then(|name| DType::parse(name).ok()),
            multiple_of: assumed.multiple_of.max(1),
        };
        let parameter = |record::JitParameter { name, number }| kernel::JitParameter {
            name,
            number: number.map(|(dtype, value)| kernel::JitNumber { dtype, value }),
        };
        Self {
            assumptions: saved.assumptions.iter().map(assumption).collect(),
            jit_parameters: saved.parameters.clone().map(|all| all.into_iter().map(parameter).collect()),
            block: Dim3(saved.block),
            shared: saved.shared,
            cluster: saved.cluster.map(Dim3),
            cooperative: saved.cooperative,
            scratch: saved.scratch.iter().map(scratch).collect(),
            descriptors: saved.descriptors.iter().cloned().map(descriptor).collect(),
        }
    }
}

impl From<&Source> for KernelOrigin {
    fn from(source: &Source) -> Self {
        match source {
            Source::File(path) => Self::File(path.display().to_string()),
            Source::Inline { text, .. } => Self::Inline(Hash(ContentId::of(text.as_bytes()))),
            Source::Triton { path, call } => {
                Self::Triton { path: path.display().to_string(), call: call.to_json() }
            }
            Source::Command { run, .. } => Self::Build(run.to_string()),
        }
    }
}

impl From<&Origin<'_>> for TensorOrigin {
    fn from(origin: &Origin) -> Self {
        match *origin {
            Origin::File { path, key } => Self::File { path: path.into(), key: key.map(String::from) },
            Origin::Function { call, output, .. } => Self::Function {
                name: call.function.name.clone(),
                output: output.buffer.into(),
                vars: call.all_vars.clone(),
            },
            Origin::Command { call, output, .. } => Self::Command {
                run: call.command.to_string(),
                output: output.into(),
                vars: serde_json::Value::from(call.vars.clone()).to_string(),
            },
        }
    }
}
