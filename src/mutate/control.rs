//! Bugs in what runs, and when: bounds, conditions, loops and barriers.

use super::Kind;
use super::site::Site;
use crate::kernel::ptx::Operand;

pub fn plant(site: &mut Site) {
    let is_guarded = site.instruction.guard.is_some();
    match site.opcode() {
        "setp" if site.instruction.operands.len() >= 3 => {
            comparison(site);
            last_trip(site);
        }
        "selp" => selection(site),
        "bra" if is_guarded && site.body.loop_start(site.index).is_some() => {
            site.remove(Kind::LoopTrip, "a loop stops after its first trip");
        }
        "bra" | "ret" | "exit" if is_guarded => {
            site.remove(Kind::Condition, "a test is dropped, so the code behind it always runs");
        }
        "ld" | "st" | "atom" | "red" if is_guarded => {
            let unguarded = format!("{} {};", site.instruction.mnemonic, site.operands().join(", "));
            site.replace(Kind::Condition, "the mask of a memory access is dropped", unguarded);
        }
        _ => barrier(site),
    }
}

fn comparison(site: &mut Site) {
    let instruction = site.instruction;
    match instruction.modifiers().next().unwrap_or_default() {
        "eq" => site.replace(Kind::Condition, "`==` becomes `!=`", site.with_part("eq", "ne")),
        "ne" => site.replace(Kind::Condition, "`!=` becomes `==`", site.with_part("ne", "eq")),
        _ if site.is_integer() => {
            site.replace(Kind::Bound, "a bound is one too high", with_shifted_operand(site, 2, "1"));
            site.replace(Kind::Bound, "a bound is one too low", with_shifted_operand(site, 2, "-1"));
        }
        order => {
            let opposite = match order.get(..2) {
                Some("lt" | "le") => order.replacen('l', "g", 1),
                Some("gt" | "ge") => order.replacen('g', "l", 1),
                _ => return,
            };
            site.replace(Kind::Condition, "`<` and `>` are swapped", site.with_part(order, &opposite));
        }
    }
}

/// Writes the comparison with `amount` added to one of its sides.
fn with_shifted_operand(site: &Site, index: usize, amount: &str) -> String {
    let bits = &site.ty()[1..];
    let side = &site.operands()[index];
    let comparison = site.with_operand(index, "%klab_side");
    format!("{{ .reg .b{bits} %klab_side; add.s{bits} %klab_side, {side}, {amount}; {comparison} }}")
}

/// Makes the test that ends a counted loop look one step ahead.
fn last_trip(site: &mut Site) {
    let body = site.body;
    let operands = &site.instruction.operands;
    let (Operand::Name(predicate), Operand::Name(counter)) = (&operands[0], &operands[1]) else { return };
    let mut later = (site.index..body.statements.len()).filter_map(|at| Some((at, body.instruction(at)?)));
    let Some((end, branch)) = later.find(|(_, instruction)| instruction.opcode() == "bra") else { return };
    let Some(start) = body.loop_start(end) else { return };
    if !site.is_integer() || branch.guard.is_none_or(|guard| guard.predicate != *predicate) {
        return;
    }
    let mut earlier = (start..site.index).rev().filter_map(|at| body.instruction(at));
    let Some(update) = earlier.find(|it| it.operands.first() == Some(&operands[1])) else { return };
    if let ("add", [_, left, right]) = (update.opcode(), &body.operand_texts(update)[..]) {
        let step = if right == counter { left } else { right };
        site.replace(Kind::LoopTrip, "a loop drops its last trip", with_shifted_operand(site, 1, step));
    }
}

fn selection(site: &mut Site) {
    let mut operands = site.operands();
    if operands.len() == 4 {
        operands.swap(1, 2);
        let swapped = site.write(&site.instruction.mnemonic, &operands);
        site.replace(Kind::Condition, "the two sides of a choice are swapped", swapped);
    }
}

fn barrier(site: &mut Site) {
    let instruction = site.instruction;
    match site.opcode() {
        "bar" | "barrier" if instruction.has("sync") => site.remove(Kind::Barrier, "a barrier is dropped"),
        // A cluster's barrier is two instructions, and a program that drops it drops both.
        "barrier" if instruction.has("cluster") && instruction.has("arrive") => {
            let next = site.body.instruction(site.index + 1);
            if let Some(wait) = next.filter(|next| next.has("cluster") && next.has("wait")) {
                let both = instruction.span.range().start..wait.span.range().end;
                site.replace_range(Kind::Barrier, "a cluster's barrier is dropped", both, String::new());
            }
        }
        "cp" | "wgmma" if instruction.has("wait_group") || instruction.has("wait_all") => {
            site.remove(Kind::Barrier, "a wait for asynchronous work is dropped");
        }
        "fence" | "membar" => site.remove(Kind::Barrier, "a fence is dropped"),
        _ => {}
    }
}
