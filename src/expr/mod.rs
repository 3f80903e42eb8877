//! The expression language of workspaces.

use serde::{Deserialize, Serialize};

/// An expression whose vars are already replaced by their values: only indices, buffer reads and late names remain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formula {}
