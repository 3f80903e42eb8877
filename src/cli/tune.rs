//! `klab tune`: a workspace's sweep, without the UI.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{Shared, output};
use crate::diagnostic::{Diagnostic, Failure, Status};
use crate::report::{json, sweep};
use crate::tune::{self, Options, Results, State, Strategy, Sweep};
use crate::workspace::{self, model::Budget};

const REDRAW: Duration = Duration::from_millis(100);
/// Between lines of progress, where they cannot replace each other.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// A workspace with a `sweep`
    file: PathBuf,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Write every row to this file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write the winner's values into the workspace
    #[arg(long)]
    write: bool,
    /// In place of the workspace's
    #[arg(long, value_parser = strategies())]
    strategy: Option<Strategy>,
    /// In place of the workspace's: a number of configurations, or a time such as 60s
    #[arg(long, value_name = "N|TIME", value_parser = budget)]
    budget: Option<Budget>,
    /// Of the random and model strategies
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Builds at once for each device [default: the cores of its machine]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Forget the results of earlier sweeps, and do not resume
    #[arg(long)]
    fresh: bool,
    /// Rows to print for each winner and each kind of failure
    #[arg(long, value_name = "N", default_value = "10")]
    top: usize,
}

fn strategies() -> impl TypedValueParser<Value = Strategy> {
    let named =
        |name: String| Strategy::ALL.into_iter().find(|it| it.name() == name).ok_or("no such strategy");
    PossibleValuesParser::new(Strategy::ALL.map(Strategy::name)).try_map(named)
}

fn budget(text: &str) -> Result<Budget, &'static str> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    match (text.replace('_', "").parse(), humantime::parse_duration(text)) {
        (Ok(count @ 1..), _) => Ok(Budget::Configurations(count)),
        (_, Ok(time)) if !time.is_zero() && time <= LONGEST => Ok(Budget::Time(time)),
        _ => Err("give a number of configurations, or a time such as 60s"),
    }
}

pub fn run(args: Args, shared: &Shared) -> Result<Status, Failure> {
    let signal = Arc::new(AtomicUsize::new(0));
    let (results, failure) = match sweep(&args, shared, &signal) {
        Ok(results) => {
            let failure = deliver(&args, &results).err();
            (Some(results), failure)
        }
        Err(failure) => (None, Some(failure)),
    };
    if args.json {
        output::print_json(&json::Sweep::of(&args.file, results.as_ref(), failure.as_ref()))?;
    } else {
        if let Some(results) = &results {
            output::print(&sweep::render(&args.file, results, args.top, shared.color_on(&io::stdout())))?;
        }
        failure.iter().for_each(|failure| output::complain(&failure.diagnostics, shared));
    }
    if let number @ 1.. = signal.load(Ordering::Relaxed) {
        // So that a calling script stops too. If that cannot be done, the exit code below serves.
        let _ = signal_hook::low_level::emulate_default_handler(number as i32);
    }
    Ok(results
        .iter()
        .map(Results::status)
        .chain(failure.map(|failure| failure.status))
        .max()
        .unwrap_or_default())
}

fn sweep(args: &Args, shared: &Shared, signal: &Arc<AtomicUsize>) -> Result<Results, Failure> {
    if let Some(path) = &args.csv {
        if path.canonicalize().is_ok_and(|path| args.file.canonicalize().is_ok_and(|file| file == path)) {
            return Err(Diagnostic::error("`--csv` names the workspace itself").into());
        }
        File::options().create(true).append(true).open(path).map_err(|error| cannot_write(path, &error))?;
    }
    for number in [SIGINT, SIGTERM, SIGHUP] {
        // Without the handler, a signal ends klab at once, and the findings are on disk all the same.
        let _ = signal_hook::flag::register_usize(number, signal.clone(), number as usize);
    }
    let sweep = Sweep::start(Options {
        path: args.file.clone(),
        destinations: shared.destinations(),
        gpu: shared.gpu_name().into(),
        overrides: shared.overrides.clone(),
        strategy: args.strategy,
        budget: args.budget,
        seed: args.seed,
        jobs: args.jobs.map(usize::from),
        fresh: args.fresh,
        trust: shared.trust,
    })?;
    if args.write && sweep.results().space.groups.len() > 1 {
        let error = Diagnostic::error("`--write` needs one winner, and `per` asks for several");
        return Err(error.help("hold the problem's size with `--set`; the results are shared").into());
    }
    follow(&sweep, shared, signal);
    Ok(sweep.results().clone())
}

/// Shows progress and notices on standard error until the sweep ends.
fn follow(sweep: &Sweep, shared: &Shared, signal: &AtomicUsize) {
    let (live, mut told, mut drawn) = (io::stderr().is_terminal(), 0, Instant::now());
    let wipe = if live { "\r\x1b[K" } else { "" };
    loop {
        let ended = sweep.has_ended();
        if signal.load(Ordering::Relaxed) != 0 {
            sweep.stop();
        }
        let results = sweep.results();
        let due = drawn.elapsed() > if live { REDRAW } else { LOG_INTERVAL };
        let (news, progress) = (results.notices[told..].to_vec(), due.then(|| sweep::progress(&results)));
        drop(results);
        told += news.len();
        if ended || !news.is_empty() {
            output::remark(wipe);
            output::complain(&news, shared);
        }
        match progress {
            _ if ended => return,
            // With wrapping off, so that a narrow terminal keeps it on one line.
            Some(line) if live => output::remark(&format!("{wipe}\x1b[?7l{line}\x1b[?7h")),
            Some(line) => output::remark(&(line + "\n")),
            None => {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }
        }
        drawn = Instant::now();
    }
}

fn deliver(args: &Args, results: &Results) -> Result<(), Failure> {
    if let Some(path) = args.csv.as_ref().filter(|_| !results.rankings.is_empty()) {
        File::create(path)
            .and_then(|file| sweep::write_csv(file, results))
            .map_err(|error| cannot_write(path, &error))?;
    }
    if !args.write || results.state != State::Complete {
        return Ok(());
    }
    let winners: Vec<_> = results.rankings.iter().flat_map(|ranking| ranking.winners()).collect();
    let Some(winner) = winners.first() else {
        let error = Diagnostic::error("there is no winner to write")
            .help("a winner is correct, and was timed on a GPU");
        return Err(Failure {
            status: if results.status() == Status::Passed { Status::Unavailable } else { results.status() },
            diagnostics: vec![error],
        });
    };
    if winners.iter().any(|other| other.choices != winner.choices) {
        let error = Diagnostic::error("the GPU models have different winners, so none was written");
        return Err(error.help("run it again on one model; the results are kept").into());
    }
    let text = workspace::read_file(&args.file)?;
    workspace::save(&args.file, &text, &tune::with_values(&text, &results.space, &winner.choices)?)?;
    output::remark(&format!("wrote {}\n", crate::text::printable(&results.space.label_of(&winner.choices))));
    Ok(())
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Diagnostic::error(format!("cannot write {}: {error}", path.display())).into()
}
