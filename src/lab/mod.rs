//! Turns workspaces into reports: it watches their files, builds and plans them, has the job client run them, and
//! records the results. It emits events, and knows no terminal.
//!
//! A *run* builds, checks and times one workspace, and its `Report` holds a *result* for each variant. A `Session`
//! makes one run after another on one device. A `Lab` is a session on a thread of its own, which runs again at each
//! save.

mod allow;
mod confinement;
mod debugging;
mod events;
mod explaining;
mod gate;
mod live;
mod mutants;
mod options;
mod prepare;
mod publisher;
mod recording;
mod replay;
mod run;
mod session;
mod stored;
mod strict;
mod verifying;
mod watch;

pub use allow::{Search, settle_planned_allowances};
pub use debugging::{TraceRequest, Traced, incident_of};
pub use events::{Command, Event, Phase, Prepared, Report};
pub use explaining::Probes;
pub use gate::Limits;
pub use live::Lab;
pub use mutants::{Score, Survivor};
pub use options::Options;
pub use prepare::Preparer;
pub use recording::{RecordIds, Recorder};
pub use replay::{Agreement, Replayed};
pub use session::Session;
pub use strict::strict_failure;
pub use verifying::Verification;
