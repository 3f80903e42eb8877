//! Decides which buffer is displayed, and how. Whatever the user has not chosen follows the result, so a buffer
//! that fails its check is displayed as an error map.

use super::map::MapKind;
use crate::ids::BufferId;
use crate::outcome::{Layer, OutputChange, Target, VariantResult};
use crate::plan::Buffer;
use crate::tensor::DType;
use crate::tui::results::Selection;

/// A buffer of at most this many elements is shown as a table by default.
const MAX_TABLE_ELEMENTS: u64 = 64;

/// What the user has chosen to see. Each `None` is left to the default.
#[derive(Default)]
pub struct Choice {
    pub name: Option<String>,
    pub mode: Option<Mode>,
    pub layer: Option<Layer>,
    pub against: Option<Layer>,
    pub reinterpret: Option<DType>,
}

/// The buffer that the pane displays, with every default filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct DisplayedBuffer {
    pub run_number: u64,
    pub name: String,
    pub target: Target,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub mode: Mode,
    /// The flat index at which its check first failed, if the result is displayed in its declared type.
    pub first_mismatch: Option<u64>,
    /// It is compared with another layer, and no check has found that the two agree.
    pub may_mismatch: bool,
}

/// A way of drawing a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Heatmap,
    Errors,
    Table,
    Histogram,
    Line,
    Hex,
}

/// Each mode and its name, in the order of their declaration.
pub const MODES: [(Mode, &str); 6] = [
    (Mode::Heatmap, "heatmap"),
    (Mode::Errors, "errors"),
    (Mode::Table, "table"),
    (Mode::Histogram, "histogram"),
    (Mode::Line, "line"),
    (Mode::Hex, "hex"),
];

impl Mode {
    /// Returns the kind of map that is drawn or exported in this mode.
    pub fn map_kind(self) -> MapKind {
        if self == Self::Errors { MapKind::Errors } else { MapKind::Values }
    }
}

impl Choice {
    /// Fills in the defaults from a result. Returns `None` if the workspace has no buffers.
    pub fn resolve(&self, selection: Selection, result: &VariantResult) -> Option<DisplayedBuffer> {
        let id = self.buffer(selection, result);
        let buffer = selection.variant.buffers.get(id.0)?;
        let failure = result.checks.iter().find(|check| check.buffer == id && !check.passed);
        let layers = layers(selection, result, id);
        let layer = self.layer.filter(|layer| layers.contains(layer)).unwrap_or(Layer::Result);

        let dtype = self.reinterpret.unwrap_or(buffer.dtype());
        let shape = match selection.variant.transform_of(id) {
            Some((shape, _)) if layer == Layer::Untransformed => shape.to_vec(),
            _ => buffer.shape.clone(),
        };
        let shape = reshaped(Buffer { shape, ..buffer.clone() }.scalar_shape(), buffer.dtype(), dtype);

        let mode = self.mode.unwrap_or(match shape.iter().product() {
            0..=MAX_TABLE_ELEMENTS => Mode::Table,
            _ if failure.is_some_and(|check| check.judge.is_none()) && self.reinterpret.is_none() => {
                Mode::Errors
            }
            _ => Mode::Heatmap,
        });
        let target = Target {
            variant: selection.variant_id,
            buffer: id,
            layer,
            against: self.against(&layers, layer, mode),
            reinterpret: self.reinterpret,
        };
        let is_as_checked = layer == Layer::Result && self.reinterpret.is_none();
        let first_mismatch = match failure {
            Some(check) if is_as_checked => check.comparison.first.map(|first| first.index),
            _ => None,
        };
        let has_passed = is_as_checked && failure.is_none() && target.against == Some(Layer::Expected);
        Some(DisplayedBuffer {
            may_mismatch: target.against.is_some() && !has_passed,
            run_number: selection.report.number,
            name: buffer.name.clone(),
            target,
            dtype,
            shape,
            mode,
            first_mismatch,
        })
    }

    /// Returns the buffer that the user named, or else the first that failed, was checked or was changed.
    fn buffer(&self, selection: Selection, result: &VariantResult) -> BufferId {
        let named =
            selection.variant.buffers.iter().position(|buffer| Some(&buffer.name) == self.name.as_ref());
        let failed = result.checks.iter().find(|check| !check.passed).map(|check| check.buffer);
        let checked = result.checks.first().map(|check| check.buffer);
        let changed = result.buffers.iter().position(|buffer| buffer.changed);
        named.map(BufferId).or(failed).or(checked).or(changed.map(BufferId)).unwrap_or_default()
    }

    /// Returns the layer that the shown one is compared with: the user's choice, or else the first usual one
    /// that exists. Bytes that are read as another type are never compared.
    fn against(&self, layers: &[Layer], shown: Layer, mode: Mode) -> Option<Layer> {
        let usual = [Layer::Expected, Layer::Baseline, Layer::Result, Layer::Initial];
        let other =
            self.against.into_iter().chain(usual).find(|other| *other != shown && layers.contains(other))?;
        // A result is expected to differ from the initial contents, so that is only marked on request.
        let compared_by_default = shown == Layer::Result && other != Layer::Initial;
        let asked = self.against.is_some() || mode == Mode::Errors;
        ((asked || compared_by_default) && self.reinterpret.is_none()).then_some(other)
    }
}

impl DisplayedBuffer {
    /// Returns whether there are no elements, as when the bytes are too few for the type that they are read as.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Returns whether a picture of this buffer can stay on screen until the picture of `other` arrives.
    pub fn is_drawn_like(&self, other: &Self) -> bool {
        self.name == other.name
            && self.dtype == other.dtype
            && self.shape == other.shape
            && self.mode == other.mode
    }
}

/// Returns the shape of the same bytes read as another type. The last axis is resized if it divides evenly, and
/// otherwise the shape is flattened.
fn reshaped(mut shape: Vec<u64>, from: DType, to: DType) -> Vec<u64> {
    let bytes = shape.iter().product::<u64>() * from.size();
    match shape.last_mut() {
        Some(last) if (*last * from.size()).is_multiple_of(to.size()) => {
            *last = *last * from.size() / to.size()
        }
        _ => shape = vec![bytes / to.size()],
    }
    shape
}

/// Returns the layers that can be shown of a buffer.
pub fn layers(selection: Selection, result: &VariantResult, buffer: BufferId) -> Vec<Layer> {
    let mut layers = vec![Layer::Result, Layer::Initial];
    if selection.variant.transform_of(buffer).is_some() {
        layers.push(Layer::Untransformed);
    }
    layers.extend((0..selection.variant.steps.len().saturating_sub(1)).map(Layer::AfterStep));
    if result.checks.iter().any(|check| check.buffer == buffer && check.judge.is_none()) {
        layers.push(Layer::Expected);
    }
    if result.contrast.as_ref().is_some_and(|contrast| contrast.output != OutputChange::NotComparable) {
        layers.push(Layer::Baseline);
    }
    layers
}

pub fn layer_name(selection: Selection, layer: Layer) -> String {
    match layer {
        Layer::Result => "result".into(),
        Layer::Initial => "initial".into(),
        Layer::Untransformed => "before transform".into(),
        Layer::AfterStep(step) => {
            format!("after {}", selection.variant.steps.get(step).map_or("", |step| &step.name))
        }
        Layer::Expected => "expected".into(),
        Layer::Baseline => selection.baseline_name(),
    }
}
