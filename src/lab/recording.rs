//! Turns reports into records: in the history, which a thread of its own writes, and in bundles.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use super::{Event, Report, Session};
use crate::blob::Blob;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::ids::{BufferId, VariantId};
use crate::log::LogFailure;
use crate::outcome::{Answer, Preview, Query, Target};
use crate::store::record::Hash;
use crate::store::{self, History, LoadedRecord, RecordBuilder};
use crate::{reference, text};

const DEFAULT_HISTORY_BYTES: u64 = 1 << 30;
/// A buffer is read from the worker in pieces of this size.
const PIECE_BYTES: u64 = 32 << 20;

/// The writer of the history. Dropping it waits until the reports that it was given are written.
pub struct Recorder {
    queue: Option<Sender<Arc<Report>>>,
    thread: Option<JoinHandle<()>>,
}

/// How a recorder chooses the id of each record.
#[derive(Clone, Copy)]
pub enum RecordIds {
    /// A record takes its run's number, which the user has seen, unless that is taken.
    RunNumbers,
    NextFree,
}

impl Recorder {
    pub fn start(ids: RecordIds, emit: impl Fn(Event) + Send + 'static) -> Self {
        let (queue, reports) = mpsc::channel();
        let thread = thread::spawn(move || record_all(reports, ids, &emit));
        Self { queue: Some(queue), thread: Some(thread) }
    }

    /// Queues a report for the history. A workspace that could not be read leaves no record.
    pub fn record(&self, report: Arc<Report>) {
        if let Some(queue) = &self.queue
            && !report.text.is_empty()
        {
            // No one listens when history is off.
            let _ = queue.send(report);
        }
    }
}

fn record_all(reports: mpsc::Receiver<Arc<Report>>, ids: RecordIds, emit: &dyn Fn(Event)) {
    let warn = |warning| emit(Event::Notice(warning));
    let limit = match history_limit() {
        Ok(Some(limit)) => limit,
        Ok(None) => return,
        Err(why) => {
            warn(Diagnostic::warning(Code::NoHistory, format!("KLAB_HISTORY is ignored: {why}")));
            DEFAULT_HISTORY_BYTES
        }
    };
    let mut unwritable: HashSet<PathBuf> = HashSet::new();
    for report in reports {
        let least_id = match ids {
            RecordIds::RunNumbers => report.number,
            RecordIds::NextFree => 0,
        };
        let Err(error) = record(&report, least_id, limit) else {
            emit(Event::Recorded);
            continue;
        };
        let folder = report.path.with_file_name(History::FOLDER);
        if unwritable.insert(folder) {
            warn(not_kept(&report, &error));
        }
    }
}

fn not_kept(report: &Report, error: &io::Error) -> Diagnostic {
    let folder = report.path.with_file_name(History::FOLDER);
    let message = format!("no history is kept: cannot write {}: {error}", folder.display());
    Diagnostic::warning(Code::NoHistory, message).help("KLAB_HISTORY=off turns history off")
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.queue = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Returns the history's size limit from `KLAB_HISTORY`, or `None` if history is off.
fn history_limit() -> Result<Option<u64>, String> {
    match std::env::var("KLAB_HISTORY").unwrap_or_default().trim() {
        "" => Ok(Some(DEFAULT_HISTORY_BYTES)),
        "off" | "0" => Ok(None),
        size => text::parse_bytes(size).map(Some),
    }
}

/// Returns the record's id, if one was made.
fn record(report: &Report, least_id: u64, limit: u64) -> io::Result<Option<u64>> {
    if !report.path.is_file() {
        // A pipe has no folder of its own.
        return Ok(None);
    }
    let history = History::beside(&report.path);
    let id = history.add(&report.to_record(store::MAX_INPUT_BYTES), least_id)?;
    // The run is stored, and the next one prunes again.
    history.prune(limit).or_log("prune the history");
    Ok(Some(id))
}

impl Report {
    /// Returns a record of everything but the outputs' bytes. A file that must be read again is left out if it has
    /// more than `largest` bytes.
    fn to_record(&self, largest: u64) -> LoadedRecord {
        let mut builder = RecordBuilder::new(&self.path, self.text.as_bytes(), self.status.into());
        builder.set_context(self.device.as_ref(), &self.overrides, &self.diagnostics);
        if let Some(prepared) = &self.prepared {
            for (request, built) in &prepared.gathered.kernels {
                builder.add_kernel(request, built);
            }
            for (origin, tensor) in &prepared.gathered.tensors {
                builder.add_tensor(origin, tensor);
            }
            for (name, signature) in &prepared.gathered.functions {
                builder.add_function(name, signature);
            }
            for ((function, vars), recorded) in &prepared.gathered.recordings {
                builder.add_recording(function, vars, recorded);
            }
        }
        builder.add_files(&self.read_by_judges, largest);
        builder.add_watched_files(&self.watched, largest);
        for (variant, result) in self.variants() {
            builder.add_result(variant, result, self.status_of(result));
        }
        builder.finish(format!("run {}", self.number))
    }
}

impl Session {
    /// Adds a run to the history at once, and returns its id there, by which later reports name it as their baseline.
    /// Returns `None` if history is off, or the workspace could not be read.
    pub fn record(&mut self, report: &Report) -> Result<Option<u64>, Diagnostic> {
        let limit = history_limit().or_log("read KLAB_HISTORY").unwrap_or(Some(DEFAULT_HISTORY_BYTES));
        let Some(limit) = limit.filter(|_| !report.text.is_empty()) else { return Ok(None) };
        let id = record(report, 0, limit).map_err(|error| not_kept(report, &error))?;
        if let Some(id) = id {
            self.renumber(report.number, id);
        }
        Ok(id)
    }

    /// Writes a bundle of the last run, and returns a sentence that says so.
    pub fn save(&self, report: &Report, path: &std::path::Path) -> Result<String, Failure> {
        let mut saved = report.to_record(u64::MAX);
        for (variant_id, ((variant, result), stored)) in
            VariantId::enumerate(report.variants().zip(&mut saved.record.variants))
        {
            for (id, output) in BufferId::enumerate(&mut stored.buffers).filter(|(_, buffer)| buffer.output) {
                let dtype = variant.buffers[id].dtype();
                let survey = &result.buffers[id].survey;
                let mut bytes = Vec::new();
                self.read_result(variant_id, id, survey.elements * dtype.size(), |piece| {
                    bytes.extend_from_slice(piece);
                    Ok(())
                })?;
                if reference::survey(dtype, &bytes, 0).digest != survey.digest {
                    let error = Diagnostic::error(
                        Code::NoResult,
                        format!("the outputs of run {} are gone", report.number),
                    );
                    return Err(Failure::unavailable(error.help("run it again, and then save")));
                }
                output.hash = Some(Hash(saved.blobs.insert(Blob::new(bytes))));
            }
        }
        let size = store::bundle::write(&saved, path)?;
        Ok(format!("saved {} ({})", path.display(), text::bytes(size)))
    }

    /// Passes the `length` bytes that a buffer held after the last run's checked launch to `take`, piece by piece.
    pub fn read_result(
        &self,
        variant: VariantId,
        buffer: BufferId,
        length: u64,
        mut take: impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let target = Target::result(variant, buffer, None);
        for offset in (0..length).step_by(PIECE_BYTES as usize) {
            let query = Query::Bytes { offset, length: PIECE_BYTES };
            if let Answer::Bytes(bytes) = self.preview(Preview { target: target.clone(), query })? {
                take(&bytes)?;
            }
        }
        Ok(())
    }
}
