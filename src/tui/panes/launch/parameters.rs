//! The buffer arguments' analysis, and the packed parameter block byte by byte with its padding.

use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::values;
use crate::outcome::LaunchReport;
use crate::plan::{ArgValue, Step, Variant};
use crate::tui::app::App;
use crate::tui::panes::NOTHING_YET;
use crate::tui::{theme, widgets};

pub fn lines(app: &App, width: u16) -> Vec<Line<'static>> {
    let found =
        app.results.planned().and_then(|chosen| Some((chosen.variant, chosen.step()?, chosen.launch())));
    let Some((variant, step, launch)) = found else { return vec![NOTHING_YET.fg(theme::MUTED).into()] };
    let mut lines = launch.map(|launch| arguments(variant, launch, width)).unwrap_or_default();
    lines.extend(bytes(variant, step, launch.map_or(&step.params, |launch| &launch.params), width));
    lines
}

fn arguments(variant: &Variant, launch: &LaunchReport, width: u16) -> Vec<Line<'static>> {
    if launch.arguments.is_empty() {
        return Vec::new();
    }
    let heading = ["#", "buffer", "use", "align", "slice", "shape"].map(|name| name.fg(theme::MUTED));
    let rows = launch.arguments.iter().map(|argument| {
        let buffer = &variant.buffers[argument.buffer];
        let twin = argument.first_with_same_slice.map(|first| format!("as {first}"));
        [
            argument.position.to_string().fg(theme::MUTED),
            buffer.name.clone().into(),
            values::usage(argument).fg(if argument.aliased { theme::WARNING } else { theme::VALUE }),
            argument.alignment.to_string().into(),
            twin.unwrap_or_else(|| values::slice(variant, buffer)).into(),
            buffer.signature().into(),
        ]
    });
    let rows: Vec<[Span; 6]> = std::iter::once(heading).chain(rows).collect();
    let mut lines = widgets::table(rows.iter().map(|row| row.to_vec()).collect());
    if lines.iter().any(|line| line.width() > width.into()) {
        let firsts = widgets::table(rows.iter().map(|row| row[..4].to_vec()).collect());
        let seconds =
            rows.iter().map(|[.., slice, shape]| format!("   {slice}  {shape}").fg(theme::MUTED).into());
        lines = firsts.into_iter().zip(seconds).flat_map(<[Line; 2]>::from).collect();
        lines.remove(1);
    }
    lines.push(Line::default());
    lines
}

fn bytes(variant: &Variant, step: &Step, params: &[u8], width: u16) -> Vec<Line<'static>> {
    let mut lines = vec![format!("{} parameter bytes", params.len()).fg(theme::MUTED).into()];
    let gap = if width < 44 { "" } else { " " };
    for part in step.layout() {
        let argument = part.param.and_then(|param| step.args.iter().find(|argument| argument.index == param));
        let name: Span = match (part.param, argument.map(|argument| &argument.value)) {
            (None, _) => "padding".fg(theme::WARNING),
            (_, Some(ArgValue::Buffer(id))) => format!("→ {}", variant.buffers[*id].name).fg(theme::VALUE),
            (_, Some(ArgValue::Other { text, .. })) => text.clone().fg(theme::VALUE),
            (Some(param), None) => format!("parameter {param}").fg(theme::MUTED),
        };
        let start = part.offset as usize;
        let own = params.get(start..start + part.size as usize).unwrap_or_default();
        for (position, chunk) in own.chunks(8).enumerate() {
            let hex = |byte: &u8| {
                if part.param.is_some() { format!("{byte:02x}{gap}") } else { format!("··{gap}") }
            };
            let hex = widgets::padded(&chunk.iter().map(hex).collect::<String>(), 17 + 8 * gap.len());
            let offset = format!("{:>3} ", start + 8 * position).fg(theme::MUTED);
            lines.push(
                [offset, hex.into()].into_iter().chain((position == 0).then(|| name.clone())).collect(),
            );
        }
    }
    lines
}
