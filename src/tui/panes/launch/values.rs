//! Looks up what a field evaluates to in the plan and in the result: its value and, for some fields, an
//! analysis.

use ratatui::style::Stylize;
use ratatui::text::Span;

use crate::ids::VariantId;
use crate::outcome::{CheckReport, VariantResult};
use crate::plan::{ArgValue, ArgumentReport, Buffer, Plan, Variant};
use crate::report::{groups, words};
use crate::text;
use crate::tui::results::Selection;
use crate::tui::{theme, widgets};
use crate::workspace::Document;

/// A field, with the variant and the step that it belongs to.
pub struct Scope<'a> {
    variant: &'a Variant,
    result: Option<&'a VariantResult>,
    /// The step's position, or `None` for a launch key that every step overrides.
    step: Option<usize>,
    /// The group's position, if the field is a group or one of its own keys.
    group: Option<usize>,
    /// The field's path below its variant, group and step.
    field: Vec<&'a str>,
}

impl<'a> Scope<'a> {
    /// Finds a field's variant and step. A field outside `variants` and `steps` belongs to the selected ones.
    pub fn of(
        path: &'a [String],
        document: &Document,
        plan: &'a Plan,
        results: &'a [VariantResult],
        selection: Selection,
    ) -> Option<Self> {
        let field: Vec<&str> = path.iter().map(String::as_str).collect();
        let (variant_id, field) = match &field[..] {
            ["variants", name, rest @ ..] => (
                VariantId(plan.variants.iter().position(|variant| variant.name.as_deref() == Some(name))?),
                rest,
            ),
            all => (selection.variant_id, all),
        };
        let variant = plan.variants.get(variant_id.0)?;
        let (in_steps, field) = match field {
            ["steps", _, "steps", _, rest @ ..] | ["steps", _, rest @ ..] => (true, rest),
            all => (false, all),
        };
        // These are the steps at or under the item that the field belongs to.
        let mut owned = 0..variant.steps.len();
        let mut group = None;
        if in_steps {
            let owner = &path[..path.len() - field.len()];
            let paths = document.step_paths(variant.name.as_deref());
            let first = paths.iter().position(|step| step.starts_with(owner))?;
            owned = first..first + paths[first..].iter().take_while(|step| step.starts_with(owner)).count();
            if paths[first] != owner {
                group = variant.groups.iter().position(|group| group.steps.contains(&first));
            }
        }
        // A launch key outside a step applies to it unless it is given again further in.
        let applies_to = |step: &usize| {
            if let ["args", name, ..] = field
                && name.parse::<usize>().is_err()
            {
                let found = document.argument_path(variant.name.as_deref(), *step, name);
                return found.is_some_and(|found| path.starts_with(&found));
            }
            let found = document.launch_path(variant.name.as_deref(), *step, field.first().unwrap_or(&""));
            path.starts_with(&found) || document.get(&found).is_none()
        };
        let selected_first = std::iter::once(selection.step_index).chain(0..variant.steps.len());
        let step = selected_first.filter(|step| owned.contains(step)).find(applies_to);
        Some(Self { variant, result: results.get(variant_id.0), step, group, field: field.to_vec() })
    }

    /// Returns the value that is shown beside the field, if it has one.
    pub fn value(&self) -> Option<Span<'static>> {
        let variant = self.variant;
        let text = match self.field[..] {
            [] | ["repeat" | "until"] if self.group.is_some() => {
                let report = self.result?.groups.get(self.group?)?;
                return Some(groups::rounds(report).fg(if report.ran_out {
                    theme::BAD
                } else {
                    theme::VALUE
                }));
            }
            [] if self.step.is_some() && variant.steps.len() > 1 => {
                variant.steps.get(self.step?)?.name.clone()
            }
            ["vars", name] => variant.vars.iter().find(|var| var.0 == name)?.1.clone(),
            ["buffers", name] => self.buffer(name)?.signature(),
            ["buffers", name, "shape"] => text::bytes(self.buffer(name)?.slice.size),
            ["expect", name] => return self.verdict(name),
            ["work", "bytes"] => text::rate(variant.work.bytes?, "B"),
            ["work", "flops"] => text::rate(variant.work.flops?, "FLOP"),
            ["work"] => variant.work.bytes.map(|bytes| text::rate(bytes, "B"))?,
            _ => self.launch_value()?,
        };
        Some(text.fg(theme::VALUE))
    }

    /// Returns the value of a field that describes the step's launch.
    fn launch_value(&self) -> Option<String> {
        let step = self.variant.steps.get(self.step?)?;
        let launched =
            self.result.and_then(|result| result.launches.get(self.step?)).map(|launch| launch.geometry);
        // A grid that depends on occupancy is unknown until the kernel has been launched.
        let geometry = launched.or(step.late_grid.is_none().then_some(step.geometry));
        // An axis is written as a list position or as a letter.
        let axis = |name: &str| {
            ["0", "1", "2", "x", "y", "z"].iter().position(|axis| *axis == name).map(|at| at % 3)
        };
        Some(match self.field[..] {
            ["entry"] => step.entry().map_or(step.symbol(), |entry| &entry.display).to_owned(),
            ["grid"] => geometry?.grid.to_string(),
            ["grid", name] => geometry?.grid.0[axis(name)?].to_string(),
            ["threads"] => format!("{} blocks", geometry?.grid),
            ["block"] if step.geometry.block.0[1..] == [1, 1] => step.geometry.block.to_string(),
            ["block"] => format!("{} threads", step.geometry.block.count()),
            ["block", name] => step.geometry.block.0[axis(name)?].to_string(),
            ["cluster"] => step.geometry.cluster?.to_string(),
            ["shared"] => text::bytes(Some(step.geometry.shared).filter(|bytes| *bytes > 0)?.into()),
            ["args", _] => match &step.args.get(self.argument_position()?)?.value {
                ArgValue::Other { text, .. } => text.clone(),
                ArgValue::Buffer(id) => match self.argument() {
                    Some(argument) => usage(argument).into(),
                    None => self.variant.buffers[*id].signature(),
                },
            },
            _ => return None,
        })
    }

    /// Returns more about the field than its row has room for.
    pub fn detail(&self) -> Option<String> {
        match self.field[..] {
            ["args", _] => {
                let argument = self.argument()?;
                let buffer = &self.variant.buffers[argument.buffer];
                let same_slice =
                    argument.first_with_same_slice.map(|first| format!(", same as argument {first}"));
                let place = slice(self.variant, buffer);
                let same_slice = same_slice.unwrap_or_default();
                Some(format!(
                    "{} at {place}, aligned {}, {}{same_slice}",
                    buffer.signature(),
                    argument.alignment,
                    usage(argument)
                ))
            }
            ["threads"] => {
                let geometry = self.result?.launches.get(self.step?)?.geometry;
                let asked = geometry.threads?.iter().fold(1, |count: u64, axis| count.saturating_mul(*axis));
                let surplus =
                    geometry.grid.count().saturating_mul(geometry.block.count()).saturating_sub(asked);
                Some(format!(
                    "{} threads, and {} surplus to fill the blocks",
                    widgets::grouped(asked),
                    widgets::grouped(surplus)
                ))
            }
            ["expect", name] => {
                let check = self.check(name)?;
                if check.judge.is_some() {
                    return Some(words::tolerance(check));
                }
                let error = check.comparison.max_abs_error;
                Some(format!("largest error {error:.1e} ({})", words::tolerance(check)))
            }
            _ => None,
        }
    }

    fn buffer(&self, name: &str) -> Option<&Buffer> {
        self.variant.buffers.iter().find(|buffer| buffer.name == name)
    }

    fn check(&self, name: &str) -> Option<&CheckReport> {
        self.result?.checks.iter().find(|check| self.variant.buffers[check.buffer].name == name)
    }

    /// Returns the position among the step's arguments of a field under `args`, whose key is a position or a name.
    fn argument_position(&self) -> Option<usize> {
        let key = *self.field.get(1)?;
        let args = &self.variant.steps.get(self.step?)?.args;
        args.iter().position(|arg| arg.name.as_deref() == Some(key)).or(key.parse().ok())
    }

    fn argument(&self) -> Option<&ArgumentReport> {
        let position = self.argument_position()?;
        self.result?.launches.get(self.step?)?.arguments.iter().find(|argument| argument.position == position)
    }

    fn verdict(&self, name: &str) -> Option<Span<'static>> {
        let check = self.check(name)?;
        Some(match (check.passed, check.comparison.failed) {
            (true, _) if self.result?.has_failed_later(self.variant, check.buffer) => {
                "✗ passed only at first".fg(theme::BAD)
            }
            (true, _) if check.weak => format!("! weak: {}", words::tolerance(check)).fg(theme::WARNING),
            (true, _) => "✓".fg(theme::GOOD),
            (false, 0) => "✗".fg(theme::BAD),
            (false, failed) => format!("✗ {}", widgets::grouped(failed)).fg(theme::BAD),
        })
    }
}

/// Formats a buffer's allocation and its range of bytes there, as in `x+256..768`.
pub fn slice(variant: &Variant, buffer: &Buffer) -> String {
    let owner = &variant.buffers[variant.allocations[buffer.slice.allocation].owner];
    format!("{}+{}..{}", owner.name, buffer.slice.offset, buffer.slice.end())
}

/// Describes how a launch used a buffer argument.
pub fn usage(argument: &ArgumentReport) -> &'static str {
    match (argument.written, argument.aliased) {
        (true, true) => "written, aliased",
        (false, true) => "read, aliased",
        (true, false) => "written",
        (false, false) => "read",
    }
}
