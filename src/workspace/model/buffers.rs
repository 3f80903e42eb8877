//! Defines buffers as they were written, with what they start with and what they should hold.

use std::time::Duration;

use super::ShellCommand;
use crate::workspace::{Located, Text};

/// One entry of `buffers`.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub element: Option<Element>,
    pub shape: Option<Located<Vec<Text>>>,
    pub access: Option<Access>,
    pub init: Option<Located<Init>>,
    pub transforms: Vec<Located<Transform>>,
    pub view: Option<Text>,
    pub offset: Option<Text>,
    pub strides: Option<Located<Vec<Text>>>,
    pub address: Option<Text>,
    pub relocate: Option<Located<bool>>,
}

/// The `type` of a buffer.
#[derive(Clone, Debug)]
pub enum Element {
    Named(Text),
    Struct(Vec<Field>),
}

/// One field of a struct element type. With a `count` it is an array.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: Text,
    pub dtype: Text,
    pub count: Option<Text>,
}

/// What kernels may do to a buffer. `Workspace` means scratch memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Access {
    Read,
    Write,
    ReadWrite,
    Workspace,
}

/// The initial contents of a buffer.
#[derive(Clone, Debug)]
pub enum Init {
    Zeros,
    Ones,
    Iota,
    Fill(Text),
    Uniform {
        range: [Text; 2],
        seed: Option<Text>,
    },
    Normal {
        /// The mean and the standard deviation.
        moments: [Text; 2],
        seed: Option<Text>,
    },
    Expr(Text),
    Values {
        values: Vec<Text>,
        /// The shape of the nested lists. It is empty if they are ragged.
        nesting: Vec<u64>,
    },
    Data(Data),
    /// One pointer for each element, where `None` is a null pointer.
    Pointers(Vec<Option<Pointer>>),
    /// One rule that gives the pointer of every element.
    PointerRule(Pointer),
    /// A separate init for each field of a struct.
    Fields(Vec<(Text, Located<Init>)>),
}

/// An address inside another buffer.
#[derive(Clone, Debug)]
pub struct Pointer {
    pub buffer: Text,
    pub offset: Option<Text>,
    pub stride: Option<Text>,
}

/// A tensor from outside the workspace.
#[derive(Clone, Debug)]
pub enum Data {
    File { path: Text, key: Option<Text> },
    Command(ShellCommand),
    Function(PythonFunction),
}

/// A function in a Python file, and the files it depends on beyond those it is seen to use.
#[derive(Clone, Debug)]
pub struct PythonFunction {
    /// This is `FILE:NAME`.
    pub name: Text,
    pub watch: Vec<Text>,
    pub timeout: Option<Duration>,
}

/// A change of layout that is applied to a buffer after its init.
#[derive(Clone, Debug)]
pub enum Transform {
    CudnnFilter(Text),
    CudnnBias,
    Transpose(Vec<Text>),
    Reshape(Vec<Text>),
}

/// One entry of `expect`: what a buffer should hold, and how to compare it.
#[derive(Clone, Debug)]
pub struct Expect {
    pub expected: Located<Expected>,
    pub rtol: Option<Text>,
    pub atol: Option<Text>,
    pub rel_l2: Option<Text>,
    pub any_order: bool,
    pub count: Option<Text>,
}

/// Where the expected values come from.
#[derive(Clone, Debug)]
pub enum Expected {
    Expr(Text),
    Data(Data),
    Matmul([Text; 2]),
    /// The product of two fp8 matrices with their scales. Only a `gemm` implies it.
    Fp8Matmul {
        factors: [Text; 2],
        scales: [Option<Text>; 2],
    },
    Variant(Text),
}
