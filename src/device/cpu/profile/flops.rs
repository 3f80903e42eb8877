//! The floating-point operations in an instruction, where a multiply-add is two.

use crate::device::cpu::registers::LANES;

/// `lanes` is the sum of its active lanes. Matrix instructions count whatever their type.
pub fn of(mnemonic: &str, lanes: u64) -> u64 {
    let words: Vec<_> = mnemonic.split('.').collect();
    let has = |word: &str| words.contains(&word);
    if has("mma") || has("mma_async") {
        let sizes = |word: &&str| {
            word.strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse::<u64>().ok()).product()
        };
        let product: u64 = words.iter().find_map(sizes).unwrap_or(0);
        return match words[0] {
            "wgmma" => 2 * product * lanes / (4 * LANES as u64),
            // Each quarter of the warp computes a product of its own.
            "mma" if has("m8n8k4") && !has("f64") => 8 * product * lanes / LANES as u64,
            _ => 2 * product * lanes / LANES as u64,
        };
    }
    let each = match words[0] {
        "fma" | "mad" => 2,
        "add" | "sub" | "mul" | "div" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "ex2" | "lg2" | "tanh" => {
            1
        }
        "atom" | "red" if has("add") => 1,
        _ => 0,
    };
    let elements = words.iter().fold(0, |elements, word| match *word {
        "f16" | "bf16" | "f32" | "f64" => 1,
        "f16x2" | "bf16x2" | "f32x2" => 2,
        _ => elements,
    });
    let vector = words.iter().find_map(|word| word.strip_prefix('v')?.parse().ok()).unwrap_or(1);
    each * elements * vector * lanes
}
