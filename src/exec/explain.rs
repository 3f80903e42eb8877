//! Reports what went wrong in a program, with the places in its host code that matter.

use std::path::PathBuf;

use super::allocations::{Allocation, CallRecord};
use super::backtrace;
use super::caller::Caller;
use super::error::{CudaError, Result};
use super::process::Process;
use super::stand_ins::DRIVER;
use crate::diagnostic::{self, Code, Diagnostic, Failure, Place, Status};
use crate::kernel::names;
use crate::text::counted;

/// A program that ignores errors may make a great many.
const MAX_WARNINGS: usize = 20;
const MAX_FINDINGS_OF_A_LAUNCH: usize = 10;

impl Process<'_> {
    pub fn executable(&self) -> PathBuf {
        std::fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_default()
    }

    fn call_site(&self, backtrace: &[u64], kernel: Option<&str>) -> Option<Place> {
        backtrace::call_site(&backtrace::frames(self.pid, backtrace), kernel)
    }

    /// Returns whether nothing with this key has been shown yet. The caller then shows it.
    fn is_new(&self, key: String) -> bool {
        self.run.tally.lock().shown.insert(key)
    }

    /// Shows a note, unless it has been shown before.
    pub fn note(&self, message: &str) {
        if self.is_new(message.into()) {
            (self.run.options.report)(&[Diagnostic::note(Code::Notice, message)]);
        }
    }

    /// Warns that a call fails, because a program that does not check would go on without a sign of it.
    pub fn warn(&self, caller: &mut Caller, error: CudaError, reason: &str) -> Result {
        let is_launch = caller.function == "__cudaLaunchKernel";
        let call = if is_launch { "a launch".into() } else { format!("`{}`", caller.function) };
        let error = if caller.library == DRIVER { error.driver_name() } else { error.name() };
        let message = format!("{call} fails with {error}: {reason}");
        if self.run.tally.lock().warnings > MAX_WARNINGS || !self.is_new(message.clone()) {
            return Ok(());
        }
        let count = {
            let mut tally = self.run.tally.lock();
            tally.warnings += 1;
            tally.warnings
        };
        if count > MAX_WARNINGS {
            self.note("more calls fail, and klab shows only the first of them");
            return Ok(());
        }
        let place = self.call_site(&caller.backtrace()?, self.code.last_kernel.as_deref());
        (self.run.options.report)(&[Diagnostic { place, ..Diagnostic::warning(Code::FailedCall, message) }]);
        Ok(())
    }

    /// Shows why the program cannot go on.
    pub fn report_stop(&self, caller: &mut Caller, mut failure: Failure) -> Result {
        self.raise_status(failure.status);
        failure.diagnostics.retain(|diagnostic| self.is_new(diagnostic.message.clone()));
        if let Some(place) = self.call_site(&caller.backtrace()?, self.code.last_kernel.as_deref()) {
            for diagnostic in &mut failure.diagnostics {
                diagnostic.help = diagnostic.help.as_deref().map(reword_help);
                *diagnostic = match diagnostic.place {
                    Some(_) => diagnostic.clone().related("called from", place.clone()),
                    None => diagnostic.clone().at(place.clone()),
                };
            }
        }
        (self.run.options.report)(&failure.diagnostics);
        Ok(())
    }

    fn raise_status(&self, status: Status) {
        let mut tally = self.run.tally.lock();
        tally.status = tally.status.max(status);
    }

    /// Shows the fault and the findings of a launch of `kernel`, or of a copy. One that has been shown for the same lines
    /// is not shown again.
    pub fn report_findings(
        &self,
        caller: &mut Caller,
        kernel: Option<&str>,
        mut found: Vec<Diagnostic>,
    ) -> Result {
        diagnostic::accept(&self.run.options.allowances, &mut found);
        if found.iter().any(Diagnostic::is_error) {
            self.raise_status(Status::Faulted);
        }
        self.run.tally.lock().has_findings |= !found.is_empty();
        found.retain(|one| match one.place {
            Some(_) => {
                self.is_new(format!("{} {:?} {:?} {:?}", one.code, one.severity, one.place, one.related))
            }
            None => self.is_new(one.message.clone()),
        });
        if found.is_empty() {
            return Ok(());
        }
        diagnostic::keep_first(&mut found, MAX_FINDINGS_OF_A_LAUNCH);
        let launched_at = self.call_site(&caller.backtrace()?, kernel);
        let label = match kernel {
            Some(symbol) => format!("`{}` was launched", names::base(&names::display(symbol))),
            None => format!("`{}` was called", caller.function),
        };
        for diagnostic in found.iter_mut().filter(|diagnostic| diagnostic.code != Code::SanitizerFinding) {
            *diagnostic = self.with_allocation(diagnostic.clone());
            if let Some(place) = &launched_at {
                *diagnostic = diagnostic.clone().related(&label, place.clone());
            }
        }
        (self.run.options.report)(&found);
        let lacks_line = |place: &Place| place.line == 0 || place.file.ends_with(".ptx");
        if found.iter().filter_map(|one| one.place.as_ref()).chain(&launched_at).any(lacks_line) {
            self.note(
                "to see the lines of both kernels and host code, build the program with `-lineinfo -g`",
            );
        }
        Ok(())
    }

    /// Adds where the host allocated and freed the memory that a diagnostic is about.
    fn with_allocation(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.help = diagnostic.help.map(|help| reword_help(&help));
        if diagnostic.code == Code::IllegalAddress && diagnostic.message.contains("in no buffer") {
            let help = if self.allocations.has_unexposed() {
                "if that is registered memory, get its pointer from cudaHostGetDevicePointer, so that klab knows of its use"
            } else {
                "a kernel cannot use the host's own memory, such as `malloc` or `new` gives"
            };
            diagnostic.help = Some(help.into());
        }
        // A race between copies has no thread, so only its message names the allocation.
        let is_named = |one: &Allocation| {
            one.origin.is_some() && diagnostic.message.contains(&format!("`{}`", one.label))
        };
        let Some((allocation, freed_by)) = self.allocations.all().find(|(one, _)| is_named(one)) else {
            return diagnostic;
        };
        let Allocation { label, bytes, origin, .. } = allocation;
        let place = |call: &CallRecord| {
            self.call_site(&call.backtrace, None).unwrap_or_else(|| Place::file("an unknown place"))
        };
        if let Some(call) = origin {
            let text = format!("`{label}` has {}, from {}", counted(*bytes, "byte"), call.function);
            diagnostic = diagnostic.related(text, place(call));
        }
        if let Some(call) = freed_by {
            // The device sees a freed allocation as an empty one.
            let message = diagnostic.message.trim_start_matches("out-of-bounds ");
            diagnostic.message = message.replacen("past the end of its 0 bytes", "which has been freed", 1);
            diagnostic.code = Code::IllegalAddress;
            diagnostic.help = None;
            diagnostic = diagnostic.related(format!("{} freed it", call.function), place(call));
        }
        diagnostic
    }
}

/// The device words its advice for a workspace, and a program has none.
fn reword_help(help: &str) -> String {
    const REWORDINGS: [(&str, &str); 5] = [
        ("give the buffer an `init`", "fill it with cudaMemset or cudaMemcpy"),
        ("`shared` gives the launch enough bytes", "the launch asks for enough shared memory"),
        ("raise `timeout`", "raise `--timeout`"),
        (", with `--device cuda`", ""),
        ("pass it as a `tensor_map` argument", "make it with cuTensorMapEncodeTiled"),
    ];
    REWORDINGS.iter().fold(help.into(), |help, (old, new)| help.replace(old, new))
}
