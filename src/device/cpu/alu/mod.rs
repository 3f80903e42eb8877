//! The instructions that compute each lane's results from that lane's registers alone.

use std::sync::Arc;

use super::registers::{Mask, Registers, Slot};

/// An instruction's results and then its sources, in the order of `Operation`'s lists.
pub type Slots = [Slot; 8];

pub type Run = Arc<dyn Fn(&mut Registers, &Slots, Mask) + Send + Sync>;

#[derive(Clone)]
pub struct Operation {
    /// A second `Pred` is the `q` of `p|q`: where the text leaves it out, it needs a slot that nothing reads.
    pub results: Vec<Operand>,
    pub sources: Vec<Operand>,
    /// Writes the active lanes only. Results may share slots with sources.
    pub run: Run,
}

/// What a slot holds, and so how a literal in its place is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Pred,
    /// The carry flag: a predicate that the text does not name. It comes last in its list.
    Carry,
    /// Up to 32 bits. Signed results are sign-extended through the row, and others zero-extended.
    Narrow,
    Wide,
    F32,
    F64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The opcode belongs to another part of the device, or to none.
    Opcode,
    /// Says which modifier or combination.
    Unsupported(String),
}

/// `modifiers` have no dots. `selectors` has an item for each operand as written (`p|q` is one): empty, or
/// for video instructions its sign and suffix, as `b0`, `-` or `-h1`.
pub fn decode(_opcode: &str, _modifiers: &[&str], _selectors: &[&str]) -> Result<Operation, Refusal> {
    Err(Refusal::Opcode)
}

/// `mov` from a vector of `parts` registers to one of `bits` bits, up to 64.
pub fn pack(_bits: u32, _parts: usize) -> Result<Operation, Refusal> {
    Err(Refusal::Opcode)
}

/// `mov` from a register of `bits` bits, up to 64, to a vector of `parts`.
pub fn unpack(_bits: u32, _parts: usize) -> Result<Operation, Refusal> {
    Err(Refusal::Opcode)
}
