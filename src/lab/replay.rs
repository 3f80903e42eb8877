//! Compares the outputs and times of a replay with those that were saved.

use super::{Report, Session};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::ids::{BufferId, VariantId};
use crate::outcome::{Answer, Preview, Query, Target};
use crate::store::LoadedRecord;
use crate::store::diff::Time;
use crate::store::record::{self, Device};
use crate::text::counted;

/// How one variant of a replay compares with its record.
pub struct Replayed {
    pub saved_status: record::RecordStatus,
    pub outputs: Vec<(String, Agreement)>,
    pub time: Option<Time>,
}

/// How a replayed output compares with the saved one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agreement {
    Identical,
    /// It differs within the check's tolerance, by at most this much.
    WithinTolerance(f64),
    Differs,
}

impl Session {
    /// Compares each of the report's results with the record. An output that differs fails its result.
    pub fn compare_replay(
        &self,
        saved: &LoadedRecord,
        report: &mut Report,
    ) -> Result<Vec<Replayed>, Failure> {
        let device = report.device.as_ref().map(Device::from);
        let replays: Vec<_> = report
            .variants()
            .map(|(variant, result)| record::Variant::of(variant, result, result.status))
            .collect();
        let mut all = Vec::new();
        for (index, now) in VariantId::enumerate(&replays) {
            let before =
                saved.record.variant(now.name.as_deref()).ok_or_else(|| saved.missing_error("variant"))?;
            let mut outputs = Vec::new();
            for (id, buffer) in BufferId::enumerate(&now.buffers) {
                let old = before.buffers.iter().find(|old| old.name == buffer.name);
                let Some(old) = old.filter(|old| old.output || buffer.output) else { continue };
                let agreement = self.agreement(saved, [before, now], old, index, id)?.unwrap_or_else(|why| {
                    let message = format!("`{}` differs from the saved output: {why}", buffer.name);
                    report.results[index]
                        .fail(Failure::failed(Diagnostic::error(Code::ReplayDiffers, message)));
                    Agreement::Differs
                });
                outputs.push((buffer.name.clone(), agreement));
            }
            report.status = report.status.max(report.results[index].status);
            let time = Time::between([before, now], [&saved.record.device, &device]);
            all.push(Replayed { saved_status: before.status.clone(), outputs, time });
        }
        Ok(all)
    }

    /// Compares one output. The inner error says how it differs.
    fn agreement(
        &self,
        saved: &LoadedRecord,
        [before, now]: [&record::Variant; 2],
        old: &record::Buffer,
        variant: VariantId,
        buffer: BufferId,
    ) -> Result<Result<Agreement, String>, Failure> {
        let new = &now.buffers[buffer.0];
        let compared =
            |of: &record::Variant| of.checks.iter().find(|it| it.buffer == new.name).map(|it| it.compared);
        if (&old.dtype, &old.shape) != (&new.dtype, &new.shape) {
            return Ok(Err(format!("it was {}{:?}", old.dtype, old.shape)));
        }
        if let Some((was, is)) = compared(before).zip(compared(now)).filter(|(was, is)| was != is) {
            return Ok(Err(format!("it had {}, and now has {is}", counted(was, "element"))));
        }
        let Some(bytes) = old.hash.and_then(|hash| saved.blobs.get(hash.0)).map(|blob| blob.bytes()) else {
            let unknown = "its digest is another, and only a bundle keeps the values";
            return Ok(if old.digest == new.digest { Ok(Agreement::Identical) } else { Err(unknown.into()) });
        };
        let dtype = crate::tensor::DType::parse(&new.dtype)?;
        if format!("{:016x}", crate::reference::survey(dtype, bytes, 0).digest) == new.digest {
            return Ok(Ok(Agreement::Identical));
        }
        let target = Target::result(variant, buffer, None);
        Ok(match self.preview(Preview { target, query: Query::Compare(bytes.to_vec()) })? {
            Answer::Compared { close: true, comparison } => {
                Ok(Agreement::WithinTolerance(comparison.max_abs_error))
            }
            Answer::Compared { comparison, .. } => {
                let first = comparison.first.map(|it| {
                    format!(
                        "; element {} is {}, and was {}",
                        it.index,
                        dtype.show(it.got),
                        dtype.show(it.want)
                    )
                });
                let all = counted(comparison.compared, "element");
                Err(format!("{} of {all} beyond tolerance{}", comparison.failed, first.unwrap_or_default()))
            }
            _ => Err("they could not be compared".into()),
        })
    }
}
