//! Tests turns between threads, each of which opens the queue as a process would.

use std::sync::atomic::AtomicU32;

use tempfile::TempDir;

use super::Purpose::{Timing, Work};
use super::*;

const EAGER_TO_YIELD: Limits = Limits { slice: Duration::ZERO, ..LIMITS };

fn member(place: &TempDir, gpu: &str, limits: Limits) -> Turns {
    let member = Member::new(Queue::open(place.path(), gpu).unwrap(), limits);
    Turns { member: Mutex::new(Some(member)), is_borrowed: false }
}

/// Returns whether a turn is granted with no wait, and keeps it if so.
fn gets_at_once(turns: &Turns, purpose: Purpose) -> bool {
    turns.take(purpose, &AtomicBool::new(true), &|| {}).is_ok()
}

fn wait_for_queue_of(place: &TempDir, length: usize) {
    let queue = Queue::open(place.path(), "gpu").unwrap();
    while queue.behind(Ticket { number: 0, purpose: Work }).unwrap().len() != length {
        thread::sleep(POLL_INTERVAL);
    }
}

#[test]
fn only_work_shares_a_gpu() {
    for (first, second, shares) in
        [(Work, Work, true), (Work, Timing, false), (Timing, Work, false), (Timing, Timing, false)]
    {
        let place = TempDir::new().unwrap();
        let [holder, other] = [(); 2].map(|()| member(&place, "gpu", LIMITS));
        assert!(gets_at_once(&holder, first));
        assert_eq!(gets_at_once(&other, second), shares, "{first:?}, then {second:?}");
        assert_eq!(other.is_held(), shares);
        assert!(gets_at_once(&member(&place, "another gpu", LIMITS), second));
        assert_eq!(holder.release(), Some(first));
        assert!(gets_at_once(&other, second));
    }
}

#[test]
fn work_that_comes_later_cannot_starve_a_timing() {
    let place = TempDir::new().unwrap();
    let [early, timer, late] = [(); 3].map(|()| member(&place, "gpu", LIMITS));
    assert!(gets_at_once(&early, Work));
    thread::scope(|scope| {
        scope.spawn(|| timer.wait_for(Timing).unwrap());
        wait_for_queue_of(&place, 2);
        let has_overtaken = gets_at_once(&late, Work);
        late.release();
        early.release();
        assert!(!has_overtaken);
    });
    assert!(timer.is_held() && timer.overlap_warning().is_none());
}

#[test]
fn a_long_timing_gives_way_only_when_another_waits() {
    let place = TempDir::new().unwrap();
    let [timer, other] = [(); 2].map(|()| member(&place, "gpu", EAGER_TO_YIELD));
    assert!(gets_at_once(&timer, Timing) && gets_at_once(&timer, Timing));
    assert_eq!(timer.take_time_waited(), Duration::ZERO);
    thread::scope(|scope| {
        scope.spawn(|| other.wait_for(Work).unwrap());
        wait_for_queue_of(&place, 2);
        let has_kept_it = gets_at_once(&timer, Timing);
        timer.release();
        assert!(!has_kept_it);
    });
}

#[test]
fn a_turn_that_never_ends_is_passed_once_and_with_a_warning() {
    let place = TempDir::new().unwrap();
    let stopped = member(&place, "gpu", LIMITS);
    let impatient = member(&place, "gpu", Limits { patience: Duration::from_millis(5), ..LIMITS });
    assert!(gets_at_once(&stopped, Timing));
    impatient.wait_for(Work).unwrap();
    assert!(impatient.take_time_waited() > Duration::ZERO);
    assert!(gets_at_once(&impatient, Timing));
    assert_eq!(impatient.overlap_warning().unwrap().code, Code::GpuShared);
    stopped.release();
    impatient.release();
    assert!(gets_at_once(&impatient, Timing) && impatient.overlap_warning().is_none());
}

#[test]
fn many_that_check_and_then_time_all_end_and_never_overlap_a_timing() {
    const TIMER: u32 = 1 << 16;
    let place = TempDir::new().unwrap();
    let on_gpu = AtomicU32::new(0);
    let take_turns = || {
        let turns = member(&place, "gpu", EAGER_TO_YIELD);
        for purpose in [Work, Timing, Timing].repeat(40) {
            turns.wait_for(purpose).unwrap();
            let (weight, most_others) = if purpose == Timing { (TIMER, 0) } else { (1, TIMER - 1) };
            assert!(on_gpu.fetch_add(weight, Ordering::SeqCst) <= most_others);
            thread::sleep(Duration::from_micros(100));
            on_gpu.fetch_sub(weight, Ordering::SeqCst);
        }
    };
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(take_turns);
        }
    });
}
