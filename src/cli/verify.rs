//! `klab verify`: tries hard to make a kernel fail.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use super::shared::supports_escapes;
use super::workspaces::{WorkspaceArgs, check_single};
use super::{GlobalOptions, headless, mutants, output};
use crate::device::DeviceError;
use crate::diagnostic::{Failure, Status};
use crate::lab::{Event, Phase, Session, Verification};
use crate::report::{self, json};
use crate::verify::{Effort, Seeds};

#[derive(clap::Args)]
pub struct Args {
    /// A workspace
    file: PathBuf,
    /// Stop after this many trials [default: 48 for each size, or fewer if they take over 5 seconds]
    #[arg(long, value_name = "N")]
    trials: Option<NonZeroU64>,
    /// Start no trial after this long, as 30s or 10min
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    budget: Option<Duration>,
    /// Repeat the one trial that has this seed
    #[arg(long, value_name = "N", conflicts_with_all = ["trials", "budget"])]
    seed: Option<u64>,
    /// Draw the trials' inputs from a seed that is new each time, so that no kernel can know them
    #[arg(long, conflicts_with_all = ["seed", "mutants"])]
    secret: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Fail on any warning, such as a weak check or a size that could not be tried
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    mutants: mutants::Args,
}

impl Args {
    fn effort(&self) -> Effort {
        match (self.seed, self.trials, self.budget) {
            (Some(seed), ..) => Effort::Repeat { seed },
            (None, None, None) => Effort::Usual,
            (None, trials, time) => Effort::Limited { trials: trials.map(NonZeroU64::get), time },
        }
    }
}

pub fn run(args: Args, shared: &GlobalOptions) -> Result<Status, Failure> {
    check_single("verify", &args.file)?;
    let batch = WorkspaceArgs { files: vec![args.file.clone()], json: args.json, strict: args.strict };
    if args.mutants.mutants {
        return mutants::run(batch.workspaces()[0].usable()?, &args.mutants, &batch, shared);
    }
    let mut session = Session::new(shared.lab_options(), false);
    let seeds = if args.secret { Seeds::secret() } else { Seeds::Fixed };
    let verified = batch.workspaces()[0].usable().and_then(|path| {
        session.verify(path, args.effort(), seeds, &print_event).map_err(|_| DeviceError::Cancelled.into())
    });
    output::progress(Phase::Idle);
    let mut verification = verified
        .unwrap_or_else(|failure| Verification::without_trials(headless::refused(&args.file, failure)));
    verification.report = batch.apply_strict(verification.report);
    if args.json {
        output::print_json(&json::Verified::of(&verification))?;
    } else {
        headless::print(&verification.report, shared)?;
        output::print_lines(&report::verify::lines(&verification))?;
    }
    Ok(verification.report.status)
}

fn print_event(event: Event) {
    match event {
        Event::Verifying(progress) if supports_escapes(&std::io::stderr()) => {
            output::eprint(&format!("{}{}", output::CLEAR_LINE, report::verify::progress(progress)));
        }
        other => headless::print_event(other),
    }
}
