//! Tests that each cause is told from the others, in both directions.

use super::*;
use crate::outcome::StallReason::{
    Barrier, LgThrottle, LongScoreboard, MioThrottle, Selected, ShortScoreboard,
};

pub fn conflicted() -> Kernel {
    let counters = [
        (SharedBankConflicts, 16.3e6),
        (SharedWavefronts, 17.35e6),
        (L1Throughput, 92.0),
        (MemorySpeedOfLight, 92.0),
    ];
    healthy().taking(90.0).with(&counters)
}

/// Each has a fast kernel, a slow one, and what is said of the slow one.
pub fn planted() -> Vec<(Cause, Kernel, Kernel, &'static str)> {
    let streaming = healthy().stalled(&[(5, LongScoreboard, 70), (6, Barrier, 10), (7, Selected, 20)]);
    let one_wave = healthy().with_blocks(1056);
    let pipelined = healthy().with_blocks(132).marked(1.0, &[(11, WaitKind::Mbarrier, 0.3)]);
    let adding = healthy().with(&[(AtomicRequests, 524e3), (AtomicUnitBusy, 12.0)]);
    vec![
        (
            Cause::BankConflicts,
            streaming.clone(),
            // The conflicts keep the other warps at the barrier for longer than they take themselves.
            conflicted().stalled(&[
                (5, LongScoreboard, 25),
                (6, Barrier, 45),
                (9, MioThrottle, 15),
                (9, ShortScoreboard, 15),
            ]),
            "Slower because shared-memory bank conflicts rose from 32.0 k to 16.3 M.",
        ),
        (
            Cause::UncoalescedAccess,
            streaming.clone(),
            healthy()
                .taking(264.0)
                .with(&[
                    (GlobalStoreSectors, 16768e3),
                    (L2Bytes, 900e6),
                    (DramBytesWritten, 150e6),
                    (AchievedOccupancy, 70.0),
                ])
                .stalled(&[(5, LongScoreboard, 50), (7, LgThrottle, 50)]),
            "Slower because global stores are uncoalesced: sectors a request rose from 4 to 32.",
        ),
        (
            Cause::Spills,
            healthy().with_registers(64),
            healthy().taking(200.0).with_registers(32).spilling(736).with(&[
                (LocalLoadSectors, 20e6),
                (LocalStoreSectors, 20e6),
                (DramBytesWritten, 400e6),
                (L2Bytes, 1500e6),
                (Instructions, 24e6),
                (ThreadInstructions, 760e6),
            ]),
            "Slower because register spills rose from 0 to 736 bytes.",
        ),
        (
            Cause::Occupancy,
            streaming.clone(),
            healthy()
                .taking(130.0)
                .with_registers(128)
                .with(&[(AchievedOccupancy, 23.0)])
                .stalled(&[(5, LongScoreboard, 95), (7, Selected, 5)]),
            "Slower because occupancy fell from 90% to 23%, as registers rose from 24 to 128, at k.cu:1.",
        ),
        (
            Cause::TailWave,
            one_wave.clone(),
            one_wave.clone().with_blocks(1057).taking(85.0).with(&[(MeanActiveCycles, 56.0)]),
            "Slower because of a tail wave: 1057 blocks take 1.001 waves, and unused room rose from 11% to 50%, at w.yaml:3.",
        ),
        (
            // Every SM has a block of the last wave, so only the occupancy shows it.
            Cause::TailWave,
            one_wave.clone(),
            one_wave.with_blocks(1188).taking(88.0).with(&[(AchievedOccupancy, 53.0)]),
            "Slower because of a tail wave: 1188 blocks take 1.13 waves, and unused room rose from 11% to 48%, at w.yaml:3.",
        ),
        (
            Cause::Divergence,
            healthy(),
            // Partial warps also make more requests, of fewer sectors each.
            healthy().taking(150.0).with(&[
                (Instructions, 98e6),
                (IssueRate, 70.0),
                (ComputeSpeedOfLight, 70.0),
                (GlobalLoadRequests, 2096e3),
            ]),
            "Slower because of divergence: active threads in a warp fell from 31.4 to 4.5.",
        ),
        (
            Cause::ContendedAtomics,
            adding.clone(),
            adding.taking(900.0).with(&[(AtomicUnitBusy, 97.0), (MeanActiveCycles, 60.0)]),
            "Slower because atomics contend more: the busiest atomic unit's load rose from 12% to 97%.",
        ),
        (
            Cause::StarvedPipeline,
            pipelined.clone(),
            // Warps that spin on an mbarrier run more instructions.
            pipelined
                .taking(140.0)
                .with(&[(Instructions, 40e6), (ThreadInstructions, 1260e6)])
                .marked(1.0, &[(11, WaitKind::Mbarrier, 0.75)]),
            "Slower because the pipeline is starved: the time that warps wait for it rose from 30% to 75%, at k.cu:11.",
        ),
    ]
}

#[test]
fn each_cause_is_named_and_none_that_it_drags_along() {
    for (cause, fast, slow, words) in planted() {
        assert_eq!(change(&fast, &slow), words);
        let found = causes_of(&fast, &slow);
        assert!(found[0] == cause && found[1..].iter().all(|other| other.is_symptom()), "{found:?}");
    }
}

#[test]
fn undoing_a_cause_explains_a_speed_up() {
    for (cause, fast, slow, _) in planted() {
        let explanation = compare(&slow, &fast);
        let reason = explanation.reason().unwrap();
        assert_eq!((reason.cause, reason.is_for_the_worse), (cause, false));
        assert!(explanation.change.unwrap().starts_with("Faster because "));
    }
    let words = "Faster because shared-memory bank conflicts fell from 16.3 M to 32.0 k.";
    assert_eq!(change(&conflicted(), &healthy()), words);
}

#[test]
fn of_two_causes_the_costlier_leads() {
    let both = |conflicts: f64, sectors| {
        let counters = [
            (SharedBankConflicts, conflicts),
            (SharedWavefronts, conflicts + 1048e3),
            (GlobalLoadSectors, sectors),
        ];
        causes_of(&healthy(), &healthy().taking(140.0).with(&counters))
    };
    assert_eq!(both(16e6, 8e6), [Cause::BankConflicts, Cause::UncoalescedAccess]);
    assert_eq!(both(8e6, 16e6), [Cause::UncoalescedAccess, Cause::BankConflicts]);
}

#[test]
fn occupancy_names_the_line_that_set_what_took_it() {
    let starved =
        |kernel: Kernel| change(&healthy(), &kernel.taking(130.0).with(&[(AchievedOccupancy, 23.0)]));
    assert!(
        starved(healthy().with_shared(100 << 10))
            .ends_with("as shared memory rose from 4.12 KiB to 100 KiB, at k.cu:1.")
    );
    assert!(
        starved(healthy().with_blocks(264))
            .ends_with("as the grid's blocks fell from 16.4 k to 264, at w.yaml:3.")
    );
    let mut small_blocks = healthy().with_shared(0);
    small_blocks.geometry.block = Dim3([32, 1, 1]);
    assert!(starved(small_blocks).ends_with("as a block's threads fell from 256 to 32, at w.yaml:4."));
}

#[test]
fn with_no_counters_a_cause_is_only_probable() {
    let fast = healthy().without_counters();
    let slow = |kernel: Kernel| change(&fast, &Kernel { us: 130.0, ..kernel.without_counters() });
    assert_eq!(
        slow(healthy().spilling(400)),
        "Slower, probably because register spills rose from 0 to 400 bytes."
    );
    assert!(
        slow(healthy().with_registers(128))
            .starts_with("Slower, probably because occupancy fell from 100% to 25%")
    );
    assert_eq!(slow(healthy().spilling(4)), "klab cannot tell why it is slower.");
}

#[test]
fn more_work_and_longer_waits_are_named_when_nothing_else_is() {
    let traffic = healthy().taking(90.0).with(&[(DramBytesRead, 190e6)]);
    assert_eq!(change(&healthy(), &traffic), "Slower because DRAM traffic rose from 112 MiB to 229 MiB.");
    let longer =
        [(Instructions, 70e6), (ThreadInstructions, 2200e6), (IssueRate, 75.0), (ComputeSpeedOfLight, 75.0)];
    assert_eq!(
        change(&healthy(), &healthy().taking(90.0).with(&longer)),
        "Slower because warp instructions rose from 14.0 M to 70.0 M."
    );
    let uneven = healthy().taking(90.0).with(&[(MeanActiveCycles, 55.0)]);
    assert_eq!(causes_of(&healthy(), &uneven), [Cause::Imbalance]);
    let fast = healthy().stalled(&[(5, LongScoreboard, 80), (6, Barrier, 20)]);
    let slow = healthy().taking(90.0).stalled(&[(5, LongScoreboard, 42), (6, Barrier, 58)]);
    let words = "Slower because the share of warps waiting for other warps at a barrier rose from 20% to 58%, at k.cu:6.";
    assert_eq!(change(&fast, &slow), words);
}

#[test]
fn the_step_that_changed_is_the_one_explained() {
    let long = healthy().taking(500.0);
    let explanation = explain_steps(&[long.clone(), healthy()], &[long.clone(), conflicted()]);
    assert_eq!((explanation.step, explanation.reason().unwrap().cause), (1, Cause::BankConflicts));
    assert!(explanation.change.unwrap().starts_with("Slower in `second` because"));

    // These conflicts are hidden behind DRAM, while the other step slowed down.
    let hidden = conflicted().taking(48.0);
    assert_eq!(explain_steps(&[long.clone(), healthy()], &[long.clone().taking(540.0), hidden]).reasons, []);
    let fused = explain_steps(&[long.clone(), healthy()], &[long]);
    assert_eq!(fused.change.unwrap(), "Faster, and the number of launches went from 2 to 1.");
}

#[test]
fn with_no_baseline_the_limit_is_named() {
    let limit = |kernel: Kernel| explain_steps(&[], &[kernel]).sentence().unwrap_or_default();
    assert_eq!(limit(healthy()), "Limited by DRAM bandwidth, at 84% of peak.");
    // An H200 gave these figures for a saxpy.
    let streaming =
        healthy().with(&[(DramThroughput, 70.1), (L2Throughput, 78.1), (MemorySpeedOfLight, 70.1)]);
    assert_eq!(limit(streaming), "Limited by DRAM bandwidth, at 70% of peak.");
    assert_eq!(limit(conflicted()), "Limited by L1 and shared memory, at 92% of peak.");
    assert_eq!(
        limit(healthy().with(&[(TensorActive, 91.0), (ComputeSpeedOfLight, 91.0)])),
        "Limited by the tensor cores, at 91% of peak."
    );
    let slack = healthy().taking(192.0);
    assert_eq!(
        limit(slack.clone().with(&[(MeanActiveCycles, 25.0)])),
        "Limited by idle SMs, which have no block for 75% of the time."
    );
    assert_eq!(
        limit(slack.clone().stalled(&[(5, LongScoreboard, 80), (7, Selected, 20)])),
        "Limited by latency: no unit is over 21% busy, and 80% of warps are waiting for global or local memory, most at k.cu:5."
    );
    assert_eq!(
        limit(slack.clone().with(&[(AtomicUnitBusy, 33.0)])),
        "Limited by latency: no unit is over 33% busy."
    );
    let marked = slack.clone().without_counters().marked(1.0, &[(6, WaitKind::Barrier, 0.6)]);
    assert_eq!(limit(marked), "Limited by the barrier at k.cu:6, where warps spend 60% of their time.");
    assert_eq!(limit(slack.without_counters()), "");
}

#[test]
fn a_limit_gives_the_line_that_it_names() {
    let waiting = healthy().taking(200.0);
    let sampled =
        waiting.clone().stalled(&[(5, StallReason::LongScoreboard, 70), (7, StallReason::Selected, 30)]);
    let marked = waiting.without_counters().marked(1.0, &[(11, WaitKind::Barrier, 0.6)]);
    for (kernel, line) in [(sampled, Some(5)), (marked, Some(11)), (healthy(), None)] {
        let found = explain_steps(&[], &[kernel]);
        assert_eq!(found.limit_place.as_ref().map(|place| place.line), line, "{:?}", found.limit);
        // An untrusted bundle's places are confined through this list.
        let mut result = crate::outcome::VariantResult { explanation: Some(found), ..Default::default() };
        assert_eq!(result.places_mut().first().map(|place| place.line), line);
    }
}
