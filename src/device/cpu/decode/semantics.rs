//! Reads an instruction's place in the memory model from its mnemonic.

use super::Decoder;
use crate::device::cpu::modifiers::Modifiers;
use crate::device::cpu::program::{Class, OpKind, Reg, Scope, Semantics};
use crate::kernel::ptx::{Instruction, Symbol};

impl Decoder<'_> {
    /// Records the PTX registers that an instruction may write or hand to a `wgmma`.
    pub(super) fn name_registers(&mut self, instruction: &Instruction) {
        let count = if instruction.opcode() == "wgmma" { 2 } else { 1 };
        let mut names = Vec::new();
        for operand in instruction.operands.iter().take(count) {
            operand.for_each_name(&mut |name| {
                if let Some(&[Reg { slot, class: Class::Narrow }]) = self.register_parts(name)
                    && let Some(Symbol::Variable(variable, number)) = self.scopes.get(name)
                {
                    names.push((slot, (variable.position, number)));
                }
            });
        }
        self.body.origin.flow.names = names;
    }
}

/// Returns the semantics of an instruction none of whose modifiers has been taken yet.
pub fn semantics_of(modifiers: &Modifiers) -> Semantics {
    let kind = kind_of(modifiers);
    let has_any = |words: &[&str]| words.iter().any(|word| modifiers.has(word));
    let is_cluster_barrier = modifiers.opcode == "barrier" && modifiers.has("cluster");
    let (acquires, releases) = if has_any(&["relaxed", "acquire", "release", "acq_rel", "sc"]) {
        (has_any(&["acquire", "acq_rel", "sc"]), has_any(&["release", "acq_rel", "sc"]))
    } else if modifiers.opcode == "mbarrier" || is_cluster_barrier {
        (has_any(&["test_wait", "try_wait", "wait"]), has_any(&["arrive", "arrive_drop"]))
    } else {
        (kind == OpKind::Fence, kind == OpKind::Fence)
    };
    let default_scope = if modifiers.opcode == "mbarrier" { Scope::Block } else { Scope::Device };
    Semantics { scope: modifiers.peek(scope_named).unwrap_or(default_scope), acquires, releases, kind }
}

pub fn scope_named(word: &str) -> Option<Scope> {
    match word {
        "cta" => Some(Scope::Block),
        "cluster" => Some(Scope::Cluster),
        "gpu" | "sys" | "gl" => Some(Scope::Device),
        _ => None,
    }
}

fn kind_of(modifiers: &Modifiers) -> OpKind {
    let has = |word| modifiers.has(word);
    let has_prefix = |prefix| modifiers.peek(|word| word.strip_prefix(prefix)).is_some();
    match modifiers.opcode {
        "mov" => OpKind::Move,
        "ld" | "st" if has("volatile") => OpKind::Volatile,
        "ld" if has("nc") => OpKind::ReadOnlyLoad,
        "ldu" | "tex" | "tld4" => OpKind::ReadOnlyLoad,
        "atom" if has("exch") => OpKind::Exchange,
        "atom" if has("cas") => OpKind::CompareAndSwap,
        "bar" if !has("warp") => OpKind::AlignedBarrier,
        "barrier" if has("aligned") => OpKind::AlignedBarrier,
        "fence" | "tensormap" if has("tensormap::generic") => OpKind::TensorMapFence,
        "fence" | "membar" if has("proxy") && has_prefix("async") => OpKind::ProxyFence {
            shared: !has("global"),
            global: !has_prefix("shared") && !has_prefix("sync_restrict"),
        },
        // The CPU device has no virtual aliases, so `fence.proxy.alias` has nothing to order.
        "fence" | "membar" if has("proxy") => OpKind::Other,
        "fence" if has("mbarrier_init") => OpKind::InitFence,
        "fence" if has_prefix("sync_restrict") => OpKind::SharedFence,
        "fence" | "membar" => OpKind::Fence,
        "wgmma" if has("fence") => OpKind::MatrixFence,
        "wgmma" if has("mma_async") => OpKind::AsyncProxy,
        "tcgen05" if has("alloc") => OpKind::TensorAllocation,
        "tcgen05" if has("mma") || has("cp") => OpKind::AsyncProxy,
        "cp" if has("wait_group") && has("read") => OpKind::SourceWait,
        "cp" if has("bulk") => OpKind::AsyncProxy,
        _ => OpKind::Other,
    }
}
