//! Defines the arguments and the buffers of a draft, in the form in which trials change them, and writes them as YAML.

use std::fmt::{self, Display};

use super::source::uses_n;
use crate::tensor::DType;

/// What the name of a buffer with a margin ends in. The kernel is given a view of it.
pub const PADDED: &str = "_padded";

/// One item of `args`, with the comment to put beside it.
#[derive(Clone)]
pub struct Argument {
    pub value: Value,
    pub remark: String,
}

/// An argument, or a member of a struct.
#[derive(Clone, PartialEq)]
pub enum Value {
    /// YAML that no trial changes.
    Fixed(String),
    /// An integer, which is `n` unless it has a value of its own.
    Integer(DType, Option<u64>),
    /// A float, which is 1.
    Float(DType),
    /// A number that the source suggests.
    Expression(DType, String),
    Struct(Vec<Value>),
    TensorMap {
        buffer: String,
        dtype: DType,
        rank: usize,
        box_bytes: u64,
    },
}

/// One entry of `buffers`. `access` and `init` are YAML.
#[derive(Clone)]
pub struct Buffer {
    pub name: String,
    pub dtype: DType,
    pub shape: Shape,
    pub access: Option<&'static str>,
    pub init: Option<&'static str>,
    /// The number of elements before the address that the kernel is given.
    pub margin: u64,
    /// The buffer that all its elements point to, if they are pointers.
    pub points_to: Option<String>,
}

/// A shape of `rank` axes of length `n`, of which the first is `factor` times as long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub factor: u64,
    /// The first axis is this many times shorter.
    pub divisor: u64,
    pub rank: u32,
    /// The axes of fixed length before the others.
    pub outer: &'static [u64],
    /// The length of one more axis at the end, unless it is 1.
    pub channels: u64,
    /// Whether the kernel depends on the rank, so that only `factor` may grow.
    pub fixed_rank: bool,
}

impl Value {
    /// Lists this value or, for a struct, its members.
    pub fn leaves_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Struct(members) => members.iter_mut().flat_map(Self::leaves_mut).collect(),
            leaf => vec![leaf],
        }
    }

    pub fn uses_n(&self) -> bool {
        match self {
            Self::Struct(members) => members.iter().any(Self::uses_n),
            Self::Expression(_, expression) => uses_n(expression),
            other => matches!(other, Self::Integer(_, None)),
        }
    }
}

impl Shape {
    pub fn elements(self, n: u64) -> u64 {
        let fixed = self.outer.iter().product::<u64>() * self.channels;
        self.factor.saturating_mul(n.saturating_pow(self.rank)).saturating_mul(fixed).div_ceil(self.divisor)
    }
}

/// Returns the extents of a box of `bytes`, the outermost first.
fn box_extents(bytes: u64, dtype: DType, rank: usize) -> Vec<u64> {
    const MIN_BOX_BYTES: u64 = 16;
    const MAX_ROW_BYTES: u64 = 128;
    const MAX_EXTENT: u64 = 256;
    let mut elements_left = bytes.max(MIN_BOX_BYTES) / dtype.size();
    let mut extents = Vec::new();
    for axis in 0..rank {
        // A row is longer than usual only if the other axes cannot hold the rest.
        let usual_row = MAX_ROW_BYTES / dtype.size();
        let has_usual_row = axis == 0 && elements_left <= usual_row * MAX_EXTENT.pow(rank as u32 - 1);
        let max_extent = if has_usual_row { usual_row } else { MAX_EXTENT };
        let fits = |extent: &u64| {
            elements_left.is_multiple_of(*extent)
                && (axis > 0 || (extent * dtype.size()).is_multiple_of(MIN_BOX_BYTES))
        };
        let extent = (1..=max_extent).rfind(fits).unwrap_or(usual_row);
        extents.insert(0, extent);
        elements_left = elements_left.div_ceil(extent);
    }
    extents
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(yaml) => f.write_str(yaml),
            Self::Integer(dtype, None) => write!(f, "{{{dtype}: n}}"),
            Self::Integer(dtype, Some(value)) => write!(f, "{{{dtype}: {value}}}"),
            Self::Float(dtype) => write!(f, "{{{dtype}: 1.0}}"),
            Self::Expression(dtype, text) if text.contains(',') => write!(f, "{{{dtype}: \"{text}\"}}"),
            Self::Expression(dtype, text) => write!(f, "{{{dtype}: {text}}}"),
            Self::Struct(members) => {
                write!(
                    f,
                    "{{struct: [{}]}}",
                    members.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
                )
            }
            Self::TensorMap { buffer, dtype, rank, box_bytes } => {
                write!(
                    f,
                    "{{tensor_map: {{buffer: {buffer}, box: {:?}}}}}",
                    box_extents(*box_bytes, *dtype, *rank)
                )
            }
        }
    }
}

/// This writes whole lines of `buffers`.
impl Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, dtype, shape, margin, .. } = self;
        let key = |key, value: Option<&str>| value.map_or(String::new(), |value| format!(", {key}: {value}"));
        let (access, init) = (key("access", self.access), key("init", self.init));
        if let Some(target) = &self.points_to {
            let init = format!("{{pointers: {{buffer: {target}, offset: 0}}}}");
            writeln!(
                f,
                "  {name}: {{type: ptr, shape: {shape}, init: {init}}}  # guess: all point to one place"
            )
        } else if *margin > 0 {
            let elements = [shape.factor.to_string()].into_iter().chain((0..shape.rank).map(|_| "n".into()));
            let elements = elements.collect::<Vec<_>>().join(" * ");
            writeln!(f, "  {name}{PADDED}: {{type: {dtype}, shape: {margin} + {elements}{access}{init}}}")?;
            writeln!(
                f,
                "  {name}: {{view: {name}{PADDED}, offset: {margin}}}  # the kernel uses negative indices"
            )
        } else {
            writeln!(f, "  {name}: {{type: {dtype}, shape: {shape}{access}{init}}}")
        }
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = if self.factor == 1 { "n".into() } else { format!("{} * n", self.factor) };
        let first = if self.divisor == 1 { first } else { format!("\"cdiv({first}, {})\"", self.divisor) };
        let mut axes: Vec<String> = self.outer.iter().map(u64::to_string).collect();
        axes.push(if self.rank == 0 { self.factor.to_string() } else { first });
        axes.extend((1..self.rank).map(|_| "n".into()));
        axes.extend((self.channels > 1).then(|| self.channels.to_string()));
        match &axes[..] {
            [only] => f.write_str(only),
            _ => write!(f, "[{}]", axes.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_has_exactly_the_bytes_that_the_kernel_waits_for() {
        for (bytes, rank, expected) in [
            (4096, 2, &[32, 32][..]),
            (65536, 2, &[64, 256]),
            (1008, 1, &[252]),
            (560, 2, &[5, 28]),
            (65536, 3, &[2, 256, 32]),
        ] {
            assert_eq!(box_extents(bytes, DType::F32, rank), expected);
        }
    }
}
