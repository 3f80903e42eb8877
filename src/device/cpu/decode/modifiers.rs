//! An instruction's modifiers, taken one by one. One that nothing takes refuses the instruction.

use super::{Decoded, invalid, unsupported};
use crate::device::cpu::program::{Scope, Space};
use crate::kernel::ptx::{Instruction, type_bytes};

pub struct Modifiers<'m>(Vec<&'m str>);

impl<'m> Modifiers<'m> {
    pub fn of(instruction: &'m Instruction) -> Self {
        Self(instruction.modifiers().collect())
    }

    /// Takes the first that `meaning` knows.
    pub fn find<T>(&mut self, meaning: impl Fn(&'m str) -> Option<T>) -> Option<T> {
        let (index, found) =
            self.0.iter().enumerate().find_map(|(index, word)| Some((index, meaning(word)?)))?;
        self.0.remove(index);
        Some(found)
    }

    pub fn one_of(&mut self, words: &[&str]) -> Option<&'m str> {
        self.find(|word| words.contains(&word).then_some(word))
    }

    pub fn take(&mut self, word: &str) -> bool {
        self.one_of(&[word]).is_some()
    }

    pub fn take_rest(&mut self) -> Vec<&'m str> {
        std::mem::take(&mut self.0)
    }

    /// The type and its size.
    pub fn ty(&mut self) -> Decoded<(&'m str, u32)> {
        self.find(|word| Some((word, type_bytes(word)?))).map_or_else(|| invalid("it needs a type"), Ok)
    }

    pub fn vector(&mut self) -> usize {
        self.find(|word| ["v2", "v4", "v8"].iter().position(|vector| *vector == word))
            .map_or(1, |power| 2 << power)
    }

    /// `param` is the space that `.param` means here.
    pub fn space(&mut self, param: Space) -> Space {
        let space = self.find(|word| match word {
            "global" => Some(Space::Global),
            "shared" | "shared::cta" | "shared::cluster" => Some(Space::Shared),
            "local" | "param::func" => Some(Space::Local),
            "const" | "param::entry" => Some(Space::Const),
            "param" => Some(param),
            _ => None,
        });
        space.unwrap_or(Space::Generic)
    }

    /// Whether an access is strong, and the fence that goes before it if it releases.
    pub fn ordering(&mut self) -> (bool, Option<Scope>) {
        let semantics = self.one_of(&["weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"]);
        let scope = match self.one_of(&["cta", "cluster", "gpu", "sys", "gl"]) {
            Some("cta" | "cluster") => Scope::Cluster,
            _ => Scope::Device,
        };
        self.take("mmio");
        let releases = matches!(semantics, Some("release" | "acq_rel" | "sc"));
        (semantics.is_some_and(|word| word != "weak"), releases.then_some(scope))
    }

    /// Drops the cache hints, and says whether one of them has an operand.
    pub fn cache_hints(&mut self) -> bool {
        let has_policy = self.take("L2::cache_hint");
        let operators = ["ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc"];
        self.0.retain(|word| {
            !word.starts_with("L1::") && !word.starts_with("L2::") && !operators.contains(word)
        });
        has_policy
    }

    pub fn finish(self) -> Decoded<()> {
        self.0.first().map_or(Ok(()), |word| unsupported(format!("the modifier `.{word}`")))
    }
}
