//! Reads buffers from the worker, for `--out` and `--show`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::files::{self, cannot_write};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::ids::{BufferId, VariantId};
use crate::lab::{Report, Session};
use crate::outcome::{Answer, Layer, Preview, Target};
use crate::report::buffer;
use crate::tensor::write_npy;
use crate::text::{file_name, printable};

/// Writes each buffer for `--out`: as .npy if NumPy has its type, and otherwise as raw bytes. Each named variant
/// gets a folder.
pub fn write_buffers(session: &Session, report: &Report, folder: &Path) -> Result<(), Failure> {
    for (variant_id, (variant, result)) in VariantId::enumerate(report.variants()) {
        let folder = variant.name.as_ref().map_or(folder.to_owned(), |name| folder.join(file_name(name)));
        for (id, (buffer, summary)) in BufferId::enumerate(variant.buffers.iter().zip(&result.buffers)) {
            let dtype = buffer.dtype();
            let (extension, header) = if dtype.in_numpy() {
                ("npy", write_npy(dtype, &buffer.scalar_shape(), &[]))
            } else {
                ("bin", Vec::new())
            };
            let path = folder.join(format!("{}.{extension}", file_name(&buffer.name)));
            // A result in the place of an input or an expected answer would spoil every later run.
            if files::is_among(&path, &report.watched) {
                let message = format!("`--out` would replace {}, which the workspace reads", path.display());
                return Err(Diagnostic::error(Code::WouldOverwrite, message)
                    .help("give it another folder")
                    .into());
            }
            let failed = |error| cannot_write(&path, &error);
            let mut file = fs::create_dir_all(&folder).and_then(|()| File::create(&path)).map_err(failed)?;
            file.write_all(&header).map_err(failed)?;
            let length = summary.survey.elements * dtype.size();
            session.read_result(variant_id, id, length, |piece| file.write_all(piece).map_err(failed))?;
        }
    }
    Ok(())
}

/// Returns the text of `--show`: the named buffers of each variant that was launched.
pub fn show_buffers(session: &Session, report: &Report, names: &[String]) -> Result<String, Failure> {
    let mut shown = String::new();
    for (variant_id, (variant, result)) in
        VariantId::enumerate(report.variants()).filter(|(_, (_, result))| !result.buffers.is_empty())
    {
        for name in names {
            let id = variant
                .buffer_named(name)
                .map_err(|error| Diagnostic { message: format!("`--show`: {error}"), ..error })?;
            let against = result.has_expected_values(id).then_some(Layer::Expected);
            let preview = Preview {
                target: Target::result(variant_id, id, against),
                query: buffer::query(&variant.buffers[id]),
            };
            if let Answer::Cells(cells) = session.preview(preview)? {
                shown.extend(variant.name.as_ref().map(|name| format!("{}: ", printable(name))));
                shown += &buffer::render(&variant.buffers[id], &result.buffers[id], &cells);
            }
        }
    }
    Ok(shown)
}
