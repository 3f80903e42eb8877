//! Decodes the instructions that convert an address between state spaces, or ask where it points: `cvta`,
//! `isspacep`, `mapa` and `getctarank`.

use super::arithmetic::{alu_action, per_lane_action};
use super::mov::move_register;
use super::{Decoder, exact_operands, split_operands};
use crate::device::cpu::alu;
use crate::device::cpu::memory::{self, LOCAL_WINDOW, SHARED_WINDOW, window_of, window_start};
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{Action, Class, Preset, Propagation, Reg, Space};
use crate::device::cpu::refusal::{Decoded, invalid};
use crate::device::cpu::shared;
use crate::device::cpu::special::Special;
use crate::kernel::ptx::Operand;

/// Returns the rank in the cluster of the block that a shared address points into.
fn rank_of([address, own_rank]: [u64; 2]) -> u64 {
    shared::rank_of(address as u32, own_rank as u32).into()
}

/// Returns whether a generic address points into the kernel's parameters. They are read-only like constants,
/// but PTX counts them as global memory.
fn is_param(address: u64) -> bool {
    window_of(address) == window_of(memory::PARAMS)
}

impl Decoder<'_> {
    pub(super) fn decode_address_space(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        // None of these touches the memory at its address.
        self.body.origin.flow.rule = Propagation::Computes;
        match modifiers.opcode {
            "cvta" => self.decode_cvta(modifiers, operands),
            "isspacep" => self.decode_isspacep(modifiers, operands),
            _ => self.decode_cluster_address(modifiers, operands),
        }
    }

    /// Decodes `cvta`. A generic address has a window for each space, and a conversion adds or subtracts the
    /// window's start.
    fn decode_cvta(&mut self, modifiers: &mut Modifiers, operands: &[Operand]) -> Decoded<Action> {
        let [result, source] = exact_operands(operands)?;
        let from_generic = modifiers.take("to");
        let space = modifiers.take_space();
        let ty = modifiers.take_type_name()?;
        let (result, source) = (self.result(result, ty)?, self.source(source, ty)?);
        let window = match space {
            Space::Generic => return invalid("it needs a state space"),
            Space::Const if from_generic => {
                return Ok(per_lane_action(result, [source], |[address]| memory::generic_to_const(address)));
            }
            Space::Const => {
                return Ok(per_lane_action(result, [source], |[address]| memory::const_to_generic(address)));
            }
            Space::Shared if result.class == Class::Wide => SHARED_WINDOW,
            Space::Local if result.class == Class::Wide => LOCAL_WINDOW,
            // A global address is already generic, and a 32-bit one has no room for a window.
            _ => return move_register(result, source),
        };
        let start = self.literal(window_start(window), Class::Wide);
        Ok(alu_action(
            alu::from_mnemonic(if from_generic { "sub.s64" } else { "add.s64" })?,
            [result, source, start],
        ))
    }

    fn decode_isspacep(&mut self, modifiers: &mut Modifiers, operands: &[Operand]) -> Decoded<Action> {
        let ([result, address], _) = split_operands(operands)?;
        let own_rank = self.own_rank();
        let whole_cluster = modifiers.take("shared::cluster");
        let asks_param = modifiers.take_one_of(&["param", "param::entry"]).is_some();
        let test: fn([u64; 2]) -> u64 = match modifiers.take_space() {
            _ if whole_cluster => |[address, _]| (window_of(address) == SHARED_WINDOW).into(),
            _ if asks_param => |[address, _]| is_param(address).into(),
            Space::Shared => |[address, own_rank]| {
                (window_of(address) == SHARED_WINDOW && rank_of([address, own_rank]) == own_rank).into()
            },
            Space::Local => |[address, _]| (window_of(address) == LOCAL_WINDOW).into(),
            Space::Const => |[address, _]| (memory::is_constant(address) && !is_param(address)).into(),
            Space::Global => |[address, _]| (memory::is_global(address) || is_param(address)).into(),
            Space::Generic => return invalid("it needs a state space"),
        };
        Ok(per_lane_action(
            self.result(result, "pred")?,
            [self.source_of_any_class(address, "u64")?, own_rank],
            test,
        ))
    }

    /// Decodes `getctarank`, which reads the block rank in a shared address, and `mapa`, which replaces it.
    fn decode_cluster_address(&mut self, modifiers: &mut Modifiers, operands: &[Operand]) -> Decoded<Action> {
        let ([result, address], rest) = split_operands(operands)?;
        let own_rank = self.own_rank();
        modifiers.ignore(&["shared::cluster"]);
        let ty = modifiers.take_type_name()?;
        let address = self.source(address, ty)?;
        if modifiers.opcode == "getctarank" {
            return Ok(per_lane_action(self.result(result, "u32")?, [address, own_rank], rank_of));
        }
        let [rank] = exact_operands(rest)?;
        let rank = self.source(rank, "u32")?;
        Ok(per_lane_action(self.result(result, ty)?, [address, rank], |[address, rank]| {
            address >> 32 << 32 | u64::from(shared::with_rank(address as u32, rank as u32))
        }))
    }

    /// Returns the register that holds this block's rank in its cluster.
    fn own_rank(&mut self) -> Reg {
        self.preset(Preset::Special(Special::Rank), Class::Narrow)
    }
}
