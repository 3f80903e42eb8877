//! Explains a value that an op left in a register.

use super::super::tape::Step;
use super::super::types::unsigned;
use super::explanation::{Explanation, Origin, Part, Source};
use super::{arithmetic, matrix, tensor_memory};
use crate::device::cpu::execute::shuffled_lane;
use crate::device::cpu::program::{
    Action, Address, Class, Collective, CollectiveKind, RareAction, Reg, Tcgen05,
};
use crate::device::cpu::registers::{Mask, lanes};
use crate::tensor::DType;
use crate::trace::Kind;

pub fn explain(step: Step, part: Part) -> Explanation {
    let explained = match &step.op().action {
        Action::Alu(..) => match step.listed().instruction.opcode() {
            "mma" | "wmma.mma" => matrix::product_in_registers(step, part),
            "movmatrix" => matrix::transposition(step, part),
            _ => arithmetic::explain(step, part),
        },
        Action::Load(load) => loaded(step, part, &load.address, &load.registers, load.width),
        Action::Collective(collective) => exchanged(step, part, collective),
        Action::Rare(rare) => match &**rare {
            RareAction::Atomic(atomic) => {
                loaded(step, part, &atomic.address, &atomic.results, atomic.update.width)
            }
            RareAction::Matrix(instruction) => matrix::explain_result(step, part, instruction),
            RareAction::Tcgen05(Tcgen05::Transfer(transfer)) => {
                tensor_memory::explain_load(step, part, transfer)
            }
            RareAction::ActiveMask(_)
            | RareAction::Mbarrier(_)
            | RareAction::Alloca { .. }
            | RareAction::StackSave(_) => Some(Explanation::leaf(Kind::Operation, part.value)),
            _ => None,
        },
        _ => None,
    };
    explained.unwrap_or(Explanation::unknown(part.value))
}

/// Explains a part of one of the `registers` that were each filled with `width` bytes from an address.
fn loaded(step: Step, part: Part, address: &Address, registers: &[Reg], width: u32) -> Option<Explanation> {
    let position = registers.iter().position(|reg| *reg == part.reg)? as u64;
    // A register's bytes beyond the width only extend the value.
    let offset = part.offset.min(width as u8 - 1);
    let value = part.value.part(0, part.value.bytes.min(width as u8 - offset));
    let ty = step.listed().types.last().and_then(|ty| ty.dtype);
    // A compiler often moves floats as integers, so an integer type says less than the value's use.
    let value = value.read_as(ty.filter(|dtype| dtype.is_float() || !value.dtype.is_float()));
    let at = step.byte_at(address, part.lane)?.plus(position * u64::from(width) + u64::from(offset));
    Some(Explanation::transfer(Kind::Load, value, Origin::Memory(at)).at(at))
}

fn exchanged(
    step: Step,
    Part { reg, lane, offset, value }: Part,
    collective: &Collective,
) -> Option<Explanation> {
    let offered = collective.value;
    match collective.kind {
        CollectiveKind::Shuffle { mode, lane: operand, clamp } if reg == collective.result => {
            let from =
                shuffled_lane(mode, lane, step.get(operand, lane)? as u32, step.get(clamp, lane)? as u32);
            let origin = if step.record.active >> from & 1 != 0 {
                step.origin(offered, from, offset)
            } else {
                Origin::Leaf(Kind::Unfollowed("the other lane was not at this shuffle"))
            };
            Some(Explanation::transfer(Kind::Shuffle(from as u8), value, origin))
        }
        CollectiveKind::Reduce(_)
        | CollectiveKind::Vote(_)
        | CollectiveKind::MatchAny
        | CollectiveKind::MatchAll => {
            let members = collective.members.and_then(|members| step.get(members, lane));
            let group = members.map_or(Mask::MAX, |members| members as Mask) & step.record.active;
            let ty = step.listed().types.last()?;
            let dtype = if offered.class == Class::Pred {
                DType::Bool
            } else {
                ty.dtype.unwrap_or(unsigned(ty.bytes))
            };
            let sources: Vec<Source> =
                lanes(group).map(|other| step.source(0, offered, other, 0, dtype)).collect();
            Some(Explanation::new(Kind::Operation, value.read_as(ty.dtype), sources))
        }
        CollectiveKind::Shuffle { .. } | CollectiveKind::Elect => {
            Some(Explanation::leaf(Kind::Operation, value))
        }
        _ => None,
    }
}
