//! Decodes `clusterlaunchcontrol`, with which a cluster takes over the work of one that has not started.

use super::arithmetic::per_lane_action;
use super::copy::COMPLETE_TX;
use super::operand::Binding;
use super::{Decoder, exact_operands};
use crate::device::cpu::execute::Response;
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{Action, Class, Propagation, RareAction, Reg};
use crate::device::cpu::refusal::{Decoded, invalid, unsupported};
use crate::kernel::ptx::Operand;

impl Decoder<'_> {
    pub(super) fn decode_launch_control(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        modifiers.ignore(&["b128"]);
        let [first, second] = exact_operands(operands)?;
        if modifiers.take("try_cancel") {
            self.program.cancels_clusters = true;
            modifiers.ignore(&["async", COMPLETE_TX]);
            let space = modifiers.take_space();
            return Ok(RareAction::TryCancel {
                response: self.address(first, space)?,
                mbarrier: self.address(second, space)?,
                multicast: modifiers.take("multicast::cluster::all"),
            }
            .into());
        }
        modifiers.ignore(&["query_cancel", "pred", "b32"]);
        self.body.origin.flow.rule = Propagation::Computes;
        let halves = self.vector_operand(second, "b128", 2, Binding::Source)?;
        let halves = [halves[0], halves[1]];
        let axis = match modifiers.take_with(|word| (word != "v4").then_some(word)) {
            Some("is_canceled") => {
                let result = self.result(first, "pred")?;
                return Ok(per_lane_action(result, halves, |halves| Response(halves).succeeded().into()));
            }
            Some("get_first_ctaid") => {
                if !modifiers.take("v4") {
                    return invalid("it needs `.v4`, or an axis such as `::x`");
                }
                let results = self.vector_operand(first, "b32", 4, Binding::Result)?;
                for axis in [1, 2] {
                    let action = self.coordinate_action(results[axis], halves, axis);
                    self.emit(action);
                }
                return Ok(self.coordinate_action(results[0], halves, 0));
            }
            Some("get_first_ctaid::x") => 0,
            Some("get_first_ctaid::y") => 1,
            Some("get_first_ctaid::z") => 2,
            _ => return unsupported("this query"),
        };
        let result = self.result(first, "b32")?;
        Ok(self.coordinate_action(result, halves, axis))
    }

    /// Returns the action that reads one coordinate of the block that a response names.
    fn coordinate_action(&mut self, result: Reg, [low, high]: [Reg; 2], axis: usize) -> Action {
        let axis = self.literal(axis as u64, Class::Narrow);
        per_lane_action(result, [low, high, axis], |[low, high, axis]| {
            Response([low, high]).coordinate(axis as usize).into()
        })
    }
}
