//! The one engine: watch, build, plan, run, judge. It emits events and knows no terminal.

mod events;
mod interrupt;
mod live;
mod prepare;
mod session;
mod watch;

pub use events::{Command, Event, Phase, Prepared, Report};
pub use live::Lab;
pub use prepare::{Preparation, Preparer};
pub use session::{Options, Session};
