//! Launches that are watched from the inside.

use super::{Control, Launch, Result};
use crate::diagnostic::Diagnostic;
use crate::outcome::Profile;

pub trait Instruments {
    /// Runs a launch, and adds its races and its reads of unwritten memory to `findings`, even if it faults.
    fn sanitize(&mut self, launch: &Launch, control: &Control, findings: &mut Vec<Diagnostic>) -> Result<()>;

    /// Runs a launch, and counts what its lines do. Unless its results matter, only a sample of its blocks may run.
    fn profile(&mut self, launch: &Launch, control: &Control, results_matter: bool) -> Result<Profile>;
}
