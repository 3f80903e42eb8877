//! Tests of the UI without a terminal: snapshots of each pane and state, and what keys do to the file.

mod editing;
mod findings;
mod fixtures;
mod harness;
mod offers;
mod random_input;
mod screens;
mod timeline;
mod tuning;
mod why;
