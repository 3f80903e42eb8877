//! The UI without a terminal: snapshots of each pane and state, and what keys do to the file.

mod editing;
mod made_up;
mod screens;
mod stage;
mod tuning;
