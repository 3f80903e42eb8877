//! A contest, which takes one group of configurations on one GPU model from the first proposal to the winner.
//!
//! The search *proposes* configurations. Each legal one gets a *trial*, which checks it and times it briefly. The
//! fastest are the *leaders*, and the best of those are timed together in a *final*.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::conditions::Conditions;
use super::search::{Point, Search};
use super::study::Study;
use super::ticket::{self, Leader, Outcome, Ticket, Time, Trial, Work};
use super::{Ranking, Row, Standing, Strategy};
use crate::diagnostic::{Diagnostic, Status};
use crate::measure::Change;
use crate::outcome::{DeviceInfo, VariantResult};
use crate::workspace::model::Budget;

/// A final has at least this many leaders, if there are so many.
const MIN_FINALISTS: usize = 3;
/// Any other leader whose time is within this ratio of the best joins them, up to `MAX_FINALISTS`.
const FINALIST_RATIO: f64 = 1.1;
const MAX_FINALISTS: usize = 8;
/// More leaders than finalists are kept, in case finalists fail.
const MAX_LEADERS: usize = 2 * MAX_FINALISTS;
/// A contest gives up after this many finals that end with no result and no leader at fault.
const MAX_INCONCLUSIVE_FINALS: u32 = 2;
/// The model cannot learn from pending trials, so only this fraction of a budget is pending at once.
const PENDING_BUDGET_DIVISOR: u64 = 25;
/// The model may have this many trials pending, however small the budget.
const MIN_PENDING: u64 = 8;
/// The model may have this many trials pending when the budget is not a number of configurations.
const PENDING_WITHOUT_COUNT: u64 = 32;
/// A group that runs out of time before it finds a configuration to try may make this many proposals.
const OVERTIME_PROPOSALS: u64 = 1000;

/// The state of the search for one group's winner.
pub struct Contest<'a> {
    study: &'a Study,
    group: usize,
    /// This is `None` once nothing more will be proposed.
    search: Option<Search>,
    /// These points were tried by an earlier model search, which this one continues.
    points_to_revisit: VecDeque<Point>,
    deadline: Option<Instant>,
    /// The number of configurations in the group.
    point_count: u64,
    /// The number of configurations that have been dropped or whose trial has ended.
    settled_count: u64,
    trials_begun: u64,
    /// The number of tickets that have been handed out and have no outcome yet.
    pending_tickets: u64,
    /// The best time so far, which pending trials read. It is infinite until there is one.
    best_us: Arc<Mutex<f64>>,
    /// The fastest configurations so far, the best first. They are cleared once the final is decided.
    leaders: Vec<Leader>,
    inconclusive_finals: u32,
}

/// What a contest wants done next.
pub enum Next {
    Ticket(Ticket),
    /// The configuration with these choices is dropped without being built.
    Drop(Vec<usize>, DropReason),
    /// The search needs the results of pending trials first.
    Wait,
    /// The contest has nothing to hand out, but a later group may.
    Idle,
}

/// Why a configuration is dropped without being built.
pub enum DropReason {
    /// The condition of `where` at this position does not hold.
    Condition(usize),
    /// The planner refuses the configuration.
    Illegal(Diagnostic),
}

impl<'a> Contest<'a> {
    pub fn new(study: &'a Study, device: &DeviceInfo, group: usize, deadline: Option<Instant>) -> Self {
        let grid = study.space.grid(group);
        let mut seen = HashSet::new();
        let mut points_to_revisit = VecDeque::new();
        // The other strategies repeat their order by themselves, but the model's order depends on the times.
        if study.strategy == Strategy::Model {
            let earlier = study.journal.tried_on(device).filter_map(|values| study.space.find(group, values));
            points_to_revisit.extend(earlier.filter(|point| seen.insert(*point)));
        }
        Self {
            study,
            group,
            search: Some(Search::new(study.strategy, &grid, study.options.seed)),
            points_to_revisit,
            deadline,
            point_count: grid.points(),
            settled_count: 0,
            trials_begun: 0,
            pending_tickets: 0,
            best_us: Arc::new(Mutex::new(f64::INFINITY)),
            leaders: Vec::new(),
            inconclusive_finals: 0,
        }
    }

    pub fn is_over(&self) -> bool {
        self.search.is_none() && self.pending_tickets == 0 && self.leaders.is_empty()
    }

    fn max_trials(&self) -> Option<u64> {
        if let Some(Budget::Configurations(count)) = self.study.budget { Some(count) } else { None }
    }

    /// Returns the fraction that is done, leaving the time budget aside.
    pub fn progress(&self) -> f64 {
        let ended = self.trials_begun.saturating_sub(self.pending_tickets) as f64;
        let of_budget = self.max_trials().map_or(0.0, |max| ended / max as f64);
        if self.is_over() { 1.0 } else { of_budget.max(self.settled_count as f64 / self.point_count as f64) }
    }

    /// Returns the next trial to run or configuration to drop. Once the search or its budget is spent, it starts
    /// the final.
    pub fn next(&mut self, conditions: &mut Conditions, device: &DeviceInfo) -> Next {
        let study = self.study;
        let group = self.group;
        let max = self.max_trials();
        // The deadline applies only once the group has had a trial, or has long looked for one in vain.
        let may_time_out = self.trials_begun > 0 || self.settled_count > OVERTIME_PROPOSALS;
        if max.is_some_and(|max| self.trials_begun >= max)
            || self.deadline.is_some_and(|deadline| Instant::now() > deadline && may_time_out)
        {
            self.search = None;
        }
        let Some(search) = &mut self.search else { return self.start_final() };
        let max_pending =
            max.map_or(PENDING_WITHOUT_COUNT, |max| (max / PENDING_BUDGET_DIVISOR).max(MIN_PENDING));
        if study.strategy == Strategy::Model && self.pending_tickets >= max_pending {
            return Next::Wait;
        }
        let mut admits = |point| {
            !study.is_stopping() && conditions.first_failed(&study.space.choices(group, point)).is_none()
        };
        let Some(point) = self.points_to_revisit.pop_front().or_else(|| search.propose(&mut admits)) else {
            self.search = None;
            return self.start_final();
        };
        let choices = study.space.choices(group, point);
        let illegal = || {
            let objections =
                study.configuration(&choices, &study.request(&device.gpu, &choices)).errors_before_build();
            study.without_set_flags(objections, &choices).into_iter().next().map(DropReason::Illegal)
        };
        if let Some(reason) = conditions.first_failed(&choices).map(DropReason::Condition).or_else(illegal) {
            self.settled_count += 1;
            return Next::Drop(choices, reason);
        }
        search.begin(point);
        self.trials_begun += 1;
        let undecided_conditions = conditions.undecided_conditions(&choices);
        self.ticket(Work::Try(Trial {
            point,
            choices,
            undecided_conditions,
            best_us: self.best_us.clone(),
            deadline: self.deadline,
        }))
    }

    /// Returns the ticket of the final, once every trial has ended and if any configuration has a time.
    fn start_final(&mut self) -> Next {
        if self.pending_tickets > 0 {
            return Next::Idle;
        }
        let Some(best) = self.leaders.first() else { return Next::Idle };
        let close_count =
            self.leaders.iter().filter(|leader| leader.median_us <= best.median_us * FINALIST_RATIO).count();
        self.ticket(Work::Final(
            self.leaders.iter().take(close_count.clamp(MIN_FINALISTS, MAX_FINALISTS)).cloned().collect(),
        ))
    }

    fn ticket(&mut self, work: Work) -> Next {
        self.pending_tickets += 1;
        Next::Ticket(Ticket { group: self.group, work })
    }

    /// Adds a ticket's outcome to the ranking, and tells the search. `via` is the `--via` command that ran the
    /// ticket.
    pub fn record(&mut self, work: Work, outcome: Outcome, via: Option<&str>, ranking: &mut Ranking) {
        self.pending_tickets -= 1;
        let trial = match (work, &outcome) {
            (Work::Try(trial), _) => trial,
            (_, Outcome::Final(results)) => return self.record_final(results, &mut ranking.rows),
            _ => return,
        };
        self.settled_count += 1;
        // The search counts a trial with no time as infinitely slow.
        let mut time = f64::INFINITY;
        match outcome {
            Outcome::Tried { finding, prepared, reused } => {
                if !reused && prepared.is_some() {
                    // The workspace has changed, so the earlier search's path is no better than any other.
                    self.points_to_revisit.clear();
                }
                if let (Some(median_us), Some(prepared)) = (finding.median_us(), prepared) {
                    time = median_us;
                    let choices = trial.choices.clone();
                    self.add_leader(Leader { row: ranking.rows.len(), choices, median_us, prepared });
                }
                let (group, via) = (self.group, via.map(String::from));
                ranking.rows.push(Row {
                    group,
                    choices: trial.choices,
                    finding: *finding,
                    dropped: false,
                    reused,
                    via,
                    standing: None,
                });
            }
            Outcome::RuledOut(index) => ranking.drop_row(
                self.group,
                trial.choices,
                &self.study.ruled_out(&self.study.conditions[index]),
            ),
            Outcome::OutOfTime | Outcome::Final(_) => {}
        }
        if let Some(search) = &mut self.search {
            search.observe(trial.point, time);
        }
    }

    fn add_leader(&mut self, leader: Leader) {
        let place = self.leaders.partition_point(|other| other.median_us <= leader.median_us);
        self.leaders.insert(place, leader);
        self.leaders.truncate(MAX_LEADERS);
        *self.best_us.lock() = self.leaders[0].median_us;
    }

    /// Names the winner of a final. If a finalist failed, it is out, and the final is held again without it.
    fn record_final(&mut self, results: &[(usize, Option<VariantResult>)], rows: &mut [Row]) {
        let results = results.iter().filter_map(|(row, result)| Some((*row, result.as_ref()?)));
        let failed: Vec<_> = results.clone().filter(|(_, result)| result.status != Status::Passed).collect();
        for (row, result) in &failed {
            self.leaders.retain(|leader| leader.row != *row);
            // Any other status means only that it did not fit on the device beside the other finalists.
            if matches!(result.status, Status::Failed | Status::Faulted) {
                let finding = &mut rows[*row].finding;
                (finding.status, finding.time, finding.errors) =
                    (result.status, None, ticket::errors(result.diagnostics.clone()));
            }
        }
        if !failed.is_empty() {
            return;
        }
        let timed = results.filter_map(|(row, result)| Some((row, result.timing.as_ref()?)));
        let Some((winner, best)) =
            timed.clone().min_by(|a, b| a.1.summary.median.total_cmp(&b.1.summary.median))
        else {
            self.inconclusive_finals += 1;
            if self.inconclusive_finals >= MAX_INCONCLUSIVE_FINALS {
                self.leaders.clear();
            }
            return;
        };
        for (row, timing) in timed {
            let runner_up =
                Standing::RunnerUp(Change::between(&timing.samples_us, &best.samples_us, best.coarse_timer));
            rows[row].finding.time = Some(Time::from(timing));
            rows[row].standing = Some(if row == winner { Standing::Winner } else { runner_up });
        }
        self.leaders.clear();
    }
}
