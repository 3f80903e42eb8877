//! Says which of NVIDIA's metrics make up each of klab's counters.

use std::collections::HashSet;

use crate::outcome::Counter::{self, *};
use crate::outcome::Counters;

/// The arithmetic to count beside everything else. Each kind costs more passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Arithmetic {
    /// The hardware has no counter for these, so CUPTI patches the kernel, which makes one pass far slower.
    pub scalars: bool,
    /// ptxas loads constants with a multiply-add of halves, which would count in a kernel that has no halves.
    pub halves: bool,
    pub tensor_cores: bool,
}

/// One metric, and what it adds to a counter.
#[derive(Clone, Debug)]
pub struct Term {
    pub counter: Counter,
    pub metric: String,
    factor: f64,
}

const SUM: &str = "sum";
const OF_ELAPSED: &str = "avg.pct_of_peak_sustained_elapsed";
const OF_ACTIVE: &str = "avg.pct_of_peak_sustained_active";
const SECTOR_BYTES: f64 = 32.0;

/// Each row is a counter, a metric in its two parts, and a factor. A counter is the sum of those of its rows that the
/// chip has. These are the metrics that Nsight Compute shows under the same names.
const HARDWARE: &[(Counter, &str, &str, f64)] = &[
    (Duration, "gpu__time_duration", SUM, 1e-3),
    (ComputeSpeedOfLight, "sm__throughput", OF_ELAPSED, 1.0),
    (MemorySpeedOfLight, "gpu__compute_memory_throughput", OF_ELAPSED, 1.0),
    (DramThroughput, "gpu__dram_throughput", OF_ELAPSED, 1.0),
    (L2Throughput, "lts__throughput", OF_ELAPSED, 1.0),
    (L1Throughput, "l1tex__throughput", OF_ELAPSED, 1.0),
    (TensorActive, "sm__pipe_tensor_cycles_active", OF_ELAPSED, 1.0),
    (IssueRate, "smsp__issue_active", OF_ACTIVE, 1.0),
    (AchievedOccupancy, "sm__warps_active", OF_ACTIVE, 1.0),
    (DramBytesRead, "dram__bytes_read", SUM, 1.0),
    (DramBytesRead, "dram__bytes_op_read", SUM, 1.0),
    (DramBytesWritten, "dram__bytes_write", SUM, 1.0),
    (DramBytesWritten, "dram__bytes_op_write", SUM, 1.0),
    (L2Bytes, "lts__t_sectors", SUM, SECTOR_BYTES),
    (L1HitRate, "l1tex__t_sector_hit_rate", "pct", 1.0),
    (L2HitRate, "lts__t_sector_hit_rate", "pct", 1.0),
    (GlobalLoadRequests, "l1tex__t_requests_pipe_lsu_mem_global_op_ld", SUM, 1.0),
    (GlobalLoadSectors, "l1tex__t_sectors_pipe_lsu_mem_global_op_ld", SUM, 1.0),
    (GlobalStoreRequests, "l1tex__t_requests_pipe_lsu_mem_global_op_st", SUM, 1.0),
    (GlobalStoreSectors, "l1tex__t_sectors_pipe_lsu_mem_global_op_st", SUM, 1.0),
    (LocalLoadSectors, "l1tex__t_sectors_pipe_lsu_mem_local_op_ld", SUM, 1.0),
    (LocalStoreSectors, "l1tex__t_sectors_pipe_lsu_mem_local_op_st", SUM, 1.0),
    (SharedWavefronts, "l1tex__data_pipe_lsu_wavefronts_mem_shared", SUM, 1.0),
    (SharedBankConflicts, "l1tex__data_bank_conflicts_pipe_lsu_mem_shared", SUM, 1.0),
    (AtomicRequests, "l1tex__t_requests_pipe_lsu_mem_global_op_atom", SUM, 1.0),
    (AtomicRequests, "l1tex__t_requests_pipe_lsu_mem_global_op_red", SUM, 1.0),
    (AtomicUnitBusy, "lts__d_atomic_input_cycles_active", "max.pct_of_peak_sustained_elapsed", 1.0),
    (Instructions, "smsp__inst_executed", SUM, 1.0),
    (ThreadInstructions, "smsp__thread_inst_executed_pred_on", SUM, 1.0),
    (CyclesElapsed, "sm__cycles_elapsed", "max", 1.0),
    (MeanActiveCycles, "sm__cycles_active", "avg", 1.0),
    (MinActiveCycles, "sm__cycles_active", "min", 1.0),
    (MaxActiveCycles, "sm__cycles_active", "max", 1.0),
];

/// Each row is a counter, its letter in the names of instructions, and the values that one instruction computes.
const SCALARS: [(Counter, char, f64); 3] = [(F16Flops, 'h', 2.0), (F32Flops, 'f', 1.0), (F64Flops, 'd', 1.0)];

/// Each chip divides its tensor cores' operations in its own way, and counts none under two of these names.
const TENSOR_OPERANDS: [(Counter, &[&str]); 6] = [
    (TensorF64Ops, &["fp64"]),
    (TensorTf32Ops, &["tf32_dst_fp32"]),
    (TensorF16Ops, &["fp16", "fp16_dst_fp16", "fp16_dst_fp32", "bf16_dst_fp32", "fp16_bf16_tf32_dst_fp32"]),
    (
        TensorF8Ops,
        &[
            "fp8",
            "fp8_dst_fp16",
            "fp8_dst_fp32",
            "fp4_fp6_dst_fp16",
            "fp4_fp6_dst_fp32",
            "fp4_fp6_fp8_dst_fp16",
            "fp4_fp6_fp8_dst_fp32",
        ],
    ),
    (TensorI8Ops, &["int8"]),
    (TensorF4Ops, &["fp4_dst_fp32"]),
];

/// Lists what to collect on a chip that has the metrics in `available`.
pub fn terms(arithmetic: Arithmetic, available: &HashSet<String>) -> Vec<Term> {
    let mut terms = Vec::new();
    let mut add = |counter, name: &str, suffix, factor| {
        if available.contains(name) {
            terms.push(Term { counter, metric: format!("{name}.{suffix}"), factor });
        }
    };
    for &(counter, name, suffix, factor) in HARDWARE {
        add(counter, name, suffix, factor);
    }
    for (counter, letter, values) in SCALARS {
        if arithmetic.scalars && (counter != F16Flops || arithmetic.halves) {
            for (operation, flops) in [("add", 1.0), ("mul", 1.0), ("fma", 2.0)] {
                let name = format!("smsp__sass_thread_inst_executed_op_{letter}{operation}_pred_on");
                add(counter, &name, SUM, values * flops);
            }
        }
    }
    if arithmetic.tensor_cores {
        for (counter, names) in TENSOR_OPERANDS {
            for name in names {
                add(counter, &format!("sm__ops_path_tensor_src_{name}"), SUM, 1.0);
            }
        }
    }
    terms
}

/// Adds up the value of each term. A counter is absent if any of its terms was not collected.
pub fn to_counters(terms: &[Term], values: &[f64]) -> Counters {
    let sum = |counter: Counter| {
        let own = terms.iter().zip(values).filter(|(term, _)| term.counter == counter);
        Some((counter, own.map(|(term, value)| term.factor * value).reduce(|a, b| a + b)?))
    };
    let mut counters: Counters = Counter::ALL.iter().copied().filter_map(sum).collect();
    // Hits and accesses are counted in different passes, so their ratio may come out a little too high.
    for rate in [L1HitRate, L2HitRate] {
        if let Some(percent) = counters.get(rate) {
            counters.set(rate, percent.min(100.0));
        }
    }
    counters.add_ratios();
    counters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hit_rate_is_at_most_whole() {
        let terms = terms(Arithmetic::default(), &HashSet::from(["lts__t_sector_hit_rate".into()]));
        assert_eq!(to_counters(&terms, &[100.2]).get(L2HitRate), Some(100.0));
    }

    #[test]
    fn a_counter_sums_the_metrics_that_the_chip_has() {
        let values = [
            ("gpu__time_duration", 2500.0),
            ("dram__bytes_op_read", 64.0),
            ("lts__t_sectors", 3.0),
            ("l1tex__t_requests_pipe_lsu_mem_global_op_atom", 1.0),
            ("l1tex__t_requests_pipe_lsu_mem_global_op_red", f64::NAN),
            ("smsp__sass_thread_inst_executed_op_fadd_pred_on", 1.0),
            ("smsp__sass_thread_inst_executed_op_ffma_pred_on", 10.0),
            ("smsp__sass_thread_inst_executed_op_hfma_pred_on", 5.0),
            ("sm__ops_path_tensor_src_fp16", 7.0),
        ];
        let available = values.iter().map(|(name, _)| name.to_string()).collect();
        let counted = |arithmetic| {
            let terms = terms(arithmetic, &available);
            let value =
                |term: &Term| values.iter().find(|(name, _)| term.metric.starts_with(name)).unwrap().1;
            Vec::from_iter(to_counters(&terms, &Vec::from_iter(terms.iter().map(value))).iter())
        };
        let always = [(Duration, 2.5), (DramBytesRead, 64.0), (L2Bytes, 96.0)];
        assert_eq!(counted(Arithmetic::default()), always);
        let scalars = Arithmetic { scalars: true, ..Arithmetic::default() };
        assert_eq!(counted(scalars)[3..], [(F32Flops, 21.0)]);
        let all = Arithmetic { scalars: true, halves: true, tensor_cores: true };
        assert_eq!(counted(all)[3..], [(F16Flops, 20.0), (F32Flops, 21.0), (TensorF16Ops, 7.0)]);
    }
}
