//! Decodes the instructions that the lanes of a warp, or the warps of a block, execute together.

use super::reduction::reduction;
use super::{Decoder, exact_operands, split_operands};

use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{Action, Class, Collective, CollectiveKind, RareAction, Shuffle, Vote};
use crate::device::cpu::refusal::{Decoded, invalid, unsupported};
use crate::kernel::ptx::Operand;

impl Decoder<'_> {
    /// Decodes `shfl`, `vote`, `match`, `redux` and `elect`.
    pub(super) fn decode_collective(
        &mut self,
        modifiers: &mut Modifiers,
        operands: &[Operand],
    ) -> Decoded<Action> {
        let opcode = modifiers.opcode;
        // With `.sync`, the last operand is the mask of the lanes that take part.
        let (members, operands) = match operands {
            [rest @ .., members] if modifiers.take("sync") => (Some(self.source(members, "b32")?), rest),
            _ => (None, operands),
        };
        let ([result], sources) = split_operands(operands)?;
        let ty = if opcode == "elect" { "b32" } else { modifiers.take_type_name()? };
        let (result, predicate_result) =
            self.result_and_flag(result, if opcode == "match" { "b32" } else { ty })?;
        let mode = modifiers.take_rest();
        let kind = match (opcode, &mode[..]) {
            ("shfl", [mode]) => {
                let [_, lane, clamp] = exact_operands(sources)?;
                let mode = match *mode {
                    "up" => Shuffle::Up,
                    "down" => Shuffle::Down,
                    "bfly" => Shuffle::Butterfly,
                    "idx" => Shuffle::Index,
                    _ => return invalid("its mode must be `.up`, `.down`, `.bfly` or `.idx`"),
                };
                if result.class != Class::Narrow {
                    return invalid("it can move only 32-bit values");
                }
                CollectiveKind::Shuffle {
                    mode,
                    lane: self.source(lane, "b32")?,
                    clamp: self.source(clamp, "b32")?,
                }
            }
            ("vote", ["all"]) => CollectiveKind::Vote(Vote::All),
            ("vote", ["any"]) => CollectiveKind::Vote(Vote::Any),
            ("vote", ["uni"]) => CollectiveKind::Vote(Vote::Uniform),
            ("vote", ["ballot"]) => CollectiveKind::Vote(Vote::Ballot),
            ("match", ["any"]) => CollectiveKind::MatchAny,
            ("match", ["all"]) => CollectiveKind::MatchAll,
            ("redux", words) => CollectiveKind::Reduce(reduction(words, ty)?),
            ("elect", []) => CollectiveKind::Elect,
            _ => return unsupported("this mode"),
        };
        // `elect` has no source, so its value is a placeholder.
        let value = if opcode == "elect" {
            self.literal(0, Class::Narrow)
        } else {
            let ([value], _) = split_operands(sources)?;
            self.source(value, if opcode == "vote" { "pred" } else { ty })?
        };
        Ok(Action::Collective(Box::new(Collective { kind, members, value, result, predicate_result })))
    }

    /// Decodes `bar` and `barrier`, for a warp, a block or a cluster.
    pub(super) fn decode_barrier(
        &mut self,
        modifiers: &mut Modifiers,
        mut operands: &[Operand],
    ) -> Decoded<Action> {
        let is_aligned = modifiers.take("aligned");
        if modifiers.take("cluster") {
            if is_aligned {
                self.emit(Action::Converge);
            }
            modifiers.take_ordering();
            return match modifiers.take_one_of(&["arrive", "wait"]) {
                Some("arrive") => Ok(RareAction::ClusterArrive.into()),
                Some(_) => Ok(Action::ClusterWait),
                None => invalid("it needs `.arrive` or `.wait`"),
            };
        }
        modifiers.ignore(&["cta"]);
        let mut collective = self.whole_warp_collective(CollectiveKind::Sync);
        let mode = modifiers.take_one_of(&["sync", "arrive", "red"]);
        if modifiers.take("warp") {
            let [members] = exact_operands(operands)?;
            collective.members = Some(self.source(members, "b32")?);
            return Ok(Action::Collective(Box::new(collective)));
        }
        let vote = match (mode, modifiers.take_one_of(&["popc", "and", "or"])) {
            (Some("red"), Some("popc")) => Some(Vote::Count),
            (Some("red"), Some("and")) => Some(Vote::All),
            (Some("red"), Some("or")) => Some(Vote::Any),
            _ => None,
        };
        // `bar.red` has a result before the usual operands, and a predicate after them.
        if vote.is_some()
            && let [result, middle @ .., predicate] = operands
        {
            collective.result = self.result(result, modifiers.take_type_name()?)?;
            collective.value = self.source(predicate, "pred")?;
            operands = middle;
        }
        let ([id], rest) = split_operands(operands)?;
        let threads = rest.first().map(|threads| self.source(threads, "u32")).transpose()?;
        let id = Some(self.source(id, "u32")?);
        collective.kind = CollectiveKind::Barrier { id, threads, waits: mode != Some("arrive"), vote };
        Ok(Action::Collective(Box::new(collective)))
    }

    /// Returns a collective of all 32 lanes, whose value and results are placeholders.
    pub(super) fn whole_warp_collective(&mut self, kind: CollectiveKind) -> Collective {
        let members = Some(self.literal(u64::MAX, Class::Narrow));
        let value = self.literal(0, Class::Pred);
        let result = self.temporary(Class::Pred);
        Collective { kind, members, value, result, predicate_result: result.slot }
    }
}
