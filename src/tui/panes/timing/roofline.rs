//! Draws a result against the memory and compute ceilings that were measured on its device.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

use crate::report::roofline::Placement;
use crate::text;
use crate::tui::results::Selection;
use crate::tui::theme;
use crate::tui::widgets::{self, charts, put};

/// A result's place on the roofline, ready to draw.
pub struct Roofline(Placement);

impl Roofline {
    /// Returns the selected result's place, if it has a time, stated or counted work, and measured ceilings.
    pub fn of(selection: Selection) -> Option<Self> {
        Placement::of(selection.variant, selection.result?, selection.report.device.as_ref()?).map(Self)
    }

    pub fn draw(&self, buffer: &mut Buffer, area: Rect) {
        let rates = self.0.rates();
        let (heading, rest) = widgets::split_top(area, rates.len() as u16);
        widgets::put_lines(buffer, heading, rates.into_iter().map(|rate| Line::from(rate.fg(theme::VALUE))));
        match (self.0.work.bytes, self.0.work.flops) {
            (Some(bytes), Some(flops)) if bytes > 0.0 && flops > 0.0 => self.roof(buffer, rest, bytes, flops),
            (Some(bytes), _) if bytes > 0.0 => {
                self.gauge(buffer, rest, bytes, self.0.ceilings.bytes_per_second, "B/s")
            }
            (_, flops) => {
                self.gauge(buffer, rest, flops.unwrap_or(0.0), self.0.compute_ceiling().0, "FLOP/s")
            }
        }
    }

    /// Draws a bar up to one ceiling. With only one kind of work there is no arithmetic intensity to plot.
    fn gauge(&self, buffer: &mut Buffer, area: Rect, amount: f64, ceiling: f64, unit: &str) {
        let columns = usize::from(area.width);
        put(buffer, area, "·".repeat(columns).fg(theme::FRAME));
        put(
            buffer,
            area,
            charts::bar(amount / (self.0.microseconds * 1e-6) / ceiling, columns).fg(theme::VALUE),
        );
        widgets::put_right(
            buffer,
            widgets::row(area, 1),
            format!("ceiling {}", text::rate(ceiling, unit)).fg(theme::MUTED),
        );
    }

    /// Plots FLOP/s against FLOP per byte, both on log scales.
    fn roof(&self, buffer: &mut Buffer, area: Rect, bytes: f64, flops: f64) {
        let (plot, foot) = widgets::split_bottom(area, 1);
        let memory = self.0.ceilings.bytes_per_second.log2();
        let compute = self.0.compute_ceiling().0.log2();
        let x = (flops / bytes).log2();
        let y = (flops / (self.0.microseconds * 1e-6)).log2();
        // The ridge is the intensity at which the two ceilings meet. The plot takes in both it and the
        // result, with a margin of a few doublings.
        let ridge = compute - memory;
        let (left, right) = (x.min(ridge - 2.0) - 2.0, x.max(ridge + 1.0) + 2.0);
        let (bottom, top) = (y.min(memory + left), y.max(compute));
        let at = |x, y| (charts::fraction(x, left, right), charts::fraction(y, bottom, top));
        let roof = [at(left, memory + left), at(ridge, compute), at(right, compute)];
        // Under the tensor cores' roof, the f32 one shows what they gain.
        let f32_peak = self.0.ceilings.flops_per_second.log2();
        if (bottom..compute).contains(&f32_peak) {
            let f32_roof = [at((f32_peak - memory).max(left), f32_peak), at(right, f32_peak)];
            charts::curves(buffer, plot, &[(&f32_roof, theme::FRAME), (&roof, theme::MUTED)]);
        } else {
            charts::curves(buffer, plot, &[(&roof, theme::MUTED)]);
        }
        put(buffer, charts::cell_of(plot, at(x, y)), "●".fg(theme::ACCENT));
        let bound = match self.0.tensor_ceiling {
            _ if x < ridge => "memory",
            Some(_) => "tensor",
            None => "compute",
        };
        let origin = if self.0.is_measured { ", counted" } else { "" };
        let note = format!("{} FLOP/B: {bound} roof{origin}", text::significant(flops / bytes));
        put(buffer, foot, widgets::whole_parts(&note, ", ", foot.width.into()).fg(theme::MUTED));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::TensorType;
    use crate::outcome::Ceilings;
    use crate::plan::Work;

    #[test]
    fn a_counted_product_lies_under_the_tensor_cores_roof() {
        let roofline = Roofline(Placement {
            work: Work { bytes: Some(4e8), flops: Some(48e10) },
            is_measured: true,
            microseconds: 1000.0,
            ceilings: Ceilings { bytes_per_second: 3e12, flops_per_second: 60e12 },
            tensor_ceiling: Some((TensorType::F16, 960e12)),
        });
        let area = Rect::new(0, 0, 48, 14);
        let mut buffer = Buffer::empty(area);
        roofline.draw(&mut buffer, area);
        let rows = buffer.content.chunks(48).map(|row| row.iter().map(|cell| cell.symbol()).collect());
        let rows: Vec<String> = rows.collect();
        assert_eq!(rows[0].trim_end(), "480 TFLOP/s, 50% of f16 tensor peak");
        assert_eq!(rows[13].trim_end(), "1200 FLOP/B: tensor roof, counted");
        // At the right edge, the point is between the two roofs.
        let roofs = Vec::from_iter((2..13).filter(|&row| !rows[row].ends_with([' ', '\u{2800}'])));
        let point = rows.iter().position(|row| row.contains('●')).unwrap();
        assert!(roofs.len() == 2 && roofs[0] < point && point < roofs[1], "{}", rows.join("\n"));
    }
}
