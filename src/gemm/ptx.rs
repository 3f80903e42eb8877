//! Splits the catalogue's PTX into one module for each entry. The driver compiles every entry of a module that it
//! loads, and a problem needs only a few of them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

const MODULES: [&str; 6] = [
    include_str!("../../kernels/gemm/wgmma.ptx"),
    include_str!("../../kernels/gemm/mma.ptx"),
    include_str!("../../kernels/gemm/simt.ptx"),
    include_str!("../../kernels/gemm/general.ptx"),
    include_str!("../../kernels/gemm/pack.ptx"),
    include_str!("../../kernels/gemm/pack_overlapped.ptx"),
];
const ENTRY_START: &str = ".visible .entry ";
const ENTRY_END: &str = "\n}\n";

/// The module of each entry, by name. Each is behind an `Arc`, because every step of every candidate holds one.
static BY_ENTRY: LazyLock<HashMap<&str, Arc<str>>> =
    LazyLock::new(|| MODULES.into_iter().flat_map(split_by_entry).collect());

/// Returns a module with only this entry, or `None` if the catalogue lacks the entry.
pub fn ptx_of(entry: &str) -> Option<Arc<str>> {
    BY_ENTRY.get(entry).cloned()
}

/// Returns each entry's name and its own module, which keeps the leading declarations and the trailing line info.
fn split_by_entry(module: &str) -> Vec<(&str, Arc<str>)> {
    let mut parts = module.split(ENTRY_START);
    let declarations = parts.next().unwrap_or_default();
    let entries: Vec<_> = parts.filter_map(|part| part.split_once(ENTRY_END)).collect();
    let Some(&(_, line_info)) = entries.last() else { return Vec::new() };
    let mut modules = Vec::new();
    for (entry, _) in entries {
        if let Some((name, _parameters_and_body)) = entry.split_once('(') {
            modules.push((name, [declarations, ENTRY_START, entry, ENTRY_END, line_info].concat().into()));
        }
    }
    modules
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::from_ptx;

    #[test]
    fn every_entry_stands_alone_with_its_signature() {
        for module in MODULES {
            for whole in from_ptx("whole.ptx", module.as_bytes()).unwrap().entries {
                let extracted =
                    from_ptx("alone.ptx", ptx_of(&whole.name).unwrap().as_bytes()).unwrap().entries;
                assert_eq!(
                    Vec::from_iter(extracted.iter().map(|entry| (&entry.name, &entry.params))),
                    [(&whole.name, &whole.params)]
                );
            }
        }
    }
}
