//! The flags that write a run's results to files, for CI to keep.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::files::{self, cannot_write};
use crate::diagnostic::Failure;
use crate::ids::VariantId;
use crate::lab::{Report, Session};
use crate::outcome::{Answer, Layer, Preview, Target};
use crate::report::case::Case;
use crate::report::error_map::ErrorMap;
use crate::report::{csv, junit, markdown, plot};
use crate::text::file_name;

#[derive(clap::Args)]
#[group(id = "reports")]
#[command(next_help_heading = "Reports")]
pub struct Args {
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write a Markdown summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write one CSV row for each workspace and variant
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write each timing as an SVG plot, and each failed check as a PNG error map
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
}

type Render = fn(&[Report]) -> String;

impl Args {
    /// Returns each report file that was asked for, with the function that renders it.
    fn files(&self) -> impl Iterator<Item = (&PathBuf, Render)> {
        let all: [(_, Render); 3] =
            [(&self.junit, junit::render), (&self.markdown, markdown::render), (&self.csv, csv::render)];
        all.into_iter().filter_map(|(path, render)| Some((path.as_ref()?, render)))
    }

    /// Refuses files that cannot be written, before anything is measured.
    pub fn check(&self, inputs: &[&Path]) -> Result<(), Failure> {
        self.files().try_for_each(|(path, _)| files::check_report(path, inputs))?;
        self.plots.as_deref().map_or(Ok(()), files::check_folder)
    }

    /// Writes each report file. One that cannot be written does not stop the others.
    pub fn write(&self, reports: &[Report]) -> Result<(), Failure> {
        let write = |(path, render): (&PathBuf, Render)| {
            fs::write(path, render(reports)).map_err(|error| cannot_write(path, &error))
        };
        self.files().map(write).fold(Ok(()), Result::and)
    }

    /// Writes the plots of the session's last run. Each file's name starts with `stem`.
    pub fn draw(&self, session: &Session, report: &Report, stem: &str) -> Result<(), Failure> {
        let Some(folder) = &self.plots else { return Ok(()) };
        for (index, case) in Case::all(report).enumerate() {
            let Some((variant, result)) = case.variant_result else { continue };
            let stem = case.variant().map_or(stem.into(), |name| format!("{stem}.{}", file_name(name)));
            let write = |name: String, bytes: io::Result<Vec<u8>>| {
                let path = folder.join(format!("{stem}.{name}"));
                bytes.and_then(|bytes| fs::write(&path, bytes)).map_err(|error| cannot_write(&path, &error))
            };
            if let Some(svg) = plot::timing(&case) {
                write("timing.svg".into(), Ok(svg.into()))?;
            }
            // A check with `any_order` gets no map, because the positions of its errors mean nothing.
            let is_ordered = |id| variant.checks.iter().any(|check| check.buffer == id && !check.any_order);
            for check in result.checks.iter().filter(|check| !check.passed && is_ordered(check.buffer)) {
                let buffer = &variant.buffers[check.buffer];
                let target = Target::result(VariantId(index), check.buffer, Some(Layer::Expected));
                let map = ErrorMap::of(buffer);
                // The buffers are gone if a later variant faulted. That fault has its own error, so no map is drawn.
                if let Ok(Answer::Cells(cells)) = session.preview(Preview { target, query: map.query() }) {
                    let name = format!("{}.errors.png", file_name(&buffer.name));
                    write(name, map.render(&cells).map_err(io::Error::from))?;
                }
            }
        }
        Ok(())
    }
}
