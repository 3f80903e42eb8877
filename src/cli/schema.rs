//! `klab schema`: the JSON Schema of a workspace.

use super::output;
use crate::diagnostic::{Failure, Status};

pub fn run() -> Result<Status, Failure> {
    output::print(&crate::workspace::schema()).map(|()| Status::Passed)
}
