//! Stores runs, so that they can be listed, compared, restored and replayed. docs/formats.md gives the formats.
//!
//! - A *record* (`record::Record`) is the stored description of one run: what it read, where it ran and what it
//!   found. It is JSON, and holds no file's bytes.
//! - An *object* is the bytes of one file or tensor. A record names its objects by their hash, so records can share
//!   them. In memory an object is a `Blob`, and a record together with its objects is a `LoadedRecord`.
//! - A *history* (`History`) is the `.klab` folder beside a workspace. It holds the records of all workspaces in
//!   that folder. Each has an *id*, which users see as "run 13", and may have a *label*: a name and a note.
//! - A *snapshot* is a record of files that were not run. A restore makes one of the files that it replaces.
//! - A *bundle* is a `.klab` zip file with one record and all of its objects, for moving a run to another machine.
//! - A record is *trusted* if it is from a history, or if the user gave `--trust`. Otherwise its size is limited,
//!   and it may not run code on the host.
//! - A *seal* is a copy of an untrusted bundle that is left in the folder where it was unpacked. It keeps the
//!   workspaces in that folder under the same restrictions.

mod builder;
pub mod bundle;
mod convert;
mod counters;
pub mod diff;
mod find;
mod functions;
mod gemm;
mod history;
mod index;
mod limits;
mod paths;
mod prune;
pub mod record;
mod recordings;
mod restore;
mod saved;
mod status;
mod unpack;

pub use builder::RecordBuilder;
pub use find::{find, find_in_history, is_in_history, split_workspace};
pub use history::{History, Label, MAX_INPUT_BYTES};
pub use index::{HistoryEntry, Listing};
pub use restore::restore;
pub use saved::LoadedRecord;
pub use unpack::{find_seal, unpack, unpack_to_cache};
