//! The one engine: watch, build, plan, run, judge. It emits events and knows no terminal.

mod events;

pub use events::{Command, Event, Phase, Prepared, Report};
