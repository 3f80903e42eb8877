//! The CPU device: executes PTX.
