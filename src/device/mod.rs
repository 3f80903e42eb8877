//! One narrow trait, and the back ends behind it. Everything is validated before it gets here.

pub mod cpu;
mod cuda;
mod interface;

pub use interface::{
    Address, Command, Control, Device, DeviceError, KernelId, KernelInfo, Launch, ModuleId, Result,
};
