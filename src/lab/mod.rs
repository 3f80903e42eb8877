//! The one engine: watch, build, plan, run, judge. It emits events and knows no terminal.

mod events;
mod prepare;

pub use events::{Command, Event, Phase, Prepared, Report};
pub use prepare::{Preparation, Preparer};
