//! Whether cuDNN has an optimised integer implementation of a convolution, by XLA's rules.

use super::DType;

pub const VECTOR_SIZES: [u32; 2] = [4, 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// With or without a bias and an activation.
    Forward,
    BackwardInput,
    BackwardFilter,
}

/// Each list has one item for each spatial axis.
#[derive(Clone, Debug)]
pub struct Convolution {
    pub direction: Direction,
    pub input_type: DType,
    pub filter_type: DType,
    pub output_type: DType,
    pub input_size: Vec<u64>,
    pub filter_size: Vec<u64>,
    pub input_dilation: Vec<u64>,
    pub filter_dilation: Vec<u64>,
}

impl Convolution {
    /// Each condition that fails, as its name and the reason. None means that there is an implementation.
    pub fn obstacles(&self, vector: u32, capability: (u32, u32)) -> Vec<(&'static str, String)> {
        let mut failed = Vec::new();
        let wide = vector == 32;
        if !VECTOR_SIZES.contains(&vector) {
            failed.push(("vector_size", format!("the vector size is {vector}; it must be 4 or 32")));
        }
        let ((major, minor), least) = (capability, if wide { (7, 5) } else { (6, 1) });
        if capability < least {
            let reason = format!(
                "the compute capability is {major}.{minor}; it must be at least {}.{}",
                least.0, least.1
            );
            failed.push(("compute_capability", reason));
        }
        if self.direction != Direction::Forward {
            failed.push(("direction", "the convolution is backward; it must be forward".into()));
        }
        let operands =
            [("input", self.input_type), ("filter", self.filter_type), ("output", self.output_type)];
        for (operand, dtype) in &operands[..if wide { 3 } else { 2 }] {
            if dtype.is_float() || *dtype == DType::Bool {
                failed.push(("types", format!("the {operand} is {dtype}; it must be an integer")));
            }
        }
        if self.input_size.len() != 2 {
            let reason =
                format!("the number of spatial dimensions is {}; it must be 2", self.input_size.len());
            failed.push(("spatial_dimensions", reason));
        }
        let axes = self.input_size.iter().zip(&self.filter_size).zip(&self.input_dilation);
        for (axis, ((input, filter), dilation)) in axes.enumerate() {
            let reach = filter.saturating_sub(1).saturating_mul(*dilation);
            if wide && *input <= reach {
                let reason = format!(
                    "the input size on axis {axis} is {input}; it must exceed (filter size {filter} - 1) × input dilation {dilation} = {reach}"
                );
                failed.push(("input_size", reason));
            }
        }
        for (operand, dilation) in [("input", &self.input_dilation), ("filter", &self.filter_dilation)] {
            if dilation.iter().any(|step| *step != 1) {
                failed.push((
                    "dilation",
                    format!("the {operand} dilation is {dilation:?}; it must be 1 on every axis"),
                ));
            }
        }
        failed
    }
}
