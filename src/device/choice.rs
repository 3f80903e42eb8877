//! Parses `--device`, and opens the device that it names.

use std::process::Command;

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::cuda::{self, Cuda, Mode};
use super::hip::Hip;
use super::{Device, Turns};
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::gpu::Gpu;
use crate::log::LogFailure;
use crate::outcome::{DeviceInfo, DeviceKind};

/// The device that the user asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceChoice {
    /// `None` takes a GPU if there is one, else the CPU.
    pub kind: Option<DeviceKind>,
    /// The `N` of `cuda:N` or `hip:N`.
    pub ordinal: u32,
    /// The GPU that the CPU device models.
    pub model: Gpu,
}

/// A vendor's tool that watches a whole process.
pub struct Sanitizer {
    /// Returns a command for each of the tool's checks. The caller appends the program to run.
    pub commands: fn() -> Result<Vec<Command>, Failure>,
    /// Parses everything that one of those commands printed.
    pub findings: fn(&str) -> Result<Vec<Diagnostic>, Failure>,
    /// Lets go of the GPU with this ordinal, which this process must not use again.
    pub release: fn(u32) -> super::Result<()>,
}

impl DeviceChoice {
    /// Reads `auto`, `cpu`, `cuda[:N]` or `hip[:N]`.
    pub fn parse(text: &str, model: Gpu) -> Result<Self, Diagnostic> {
        let unknown = || {
            Diagnostic::error(Code::Usage, format!("`{text}` is not a device"))
                .help("use auto, cuda[:N], cpu or hip[:N]")
        };
        let lower = text.trim().to_lowercase();
        let (name, ordinal) = lower.split_once(':').map_or((&*lower, None), |(name, n)| (name, Some(n)));
        let kind = match (name, ordinal) {
            ("auto", None) => None,
            ("cpu", None) => Some(DeviceKind::Cpu),
            ("cuda", _) => Some(DeviceKind::Cuda),
            ("hip", _) => Some(DeviceKind::Hip),
            _ => return Err(unknown()),
        };
        let ordinal = ordinal.map_or(Ok(0), str::parse).map_err(|_| unknown())?;
        Ok(Self { kind, ordinal, model })
    }

    /// Returns whether two choices on one machine may open the same GPU. `auto` counts as the first NVIDIA GPU.
    pub fn may_share_a_gpu_with(&self, other: &Self) -> bool {
        let place = |choice: &Self| (choice.kind.unwrap_or(DeviceKind::Cuda), choice.ordinal);
        self.kind != Some(DeviceKind::Cpu) && place(self) == place(other)
    }

    /// Opens the device. Only a worker may call this, because a back end may take over the process's standard output.
    /// A GPU is opened in a turn, which the caller ends.
    pub fn open(&self, turns: &Turns) -> Result<(Box<dyn Device>, DeviceInfo), Failure> {
        let (device, fallback_reason) = match self.kind {
            Some(kind) => (self.open_kind(kind, turns)?, None),
            None => self.open_auto(turns)?,
        };
        let info = DeviceInfo { fallback_reason, ..device.info().clone() };
        Ok((device, info))
    }

    /// Opens the device in a process that profiles and never times.
    pub fn open_for_profiling(&self, turns: &Turns) -> Result<(Box<dyn Device>, DeviceInfo), Failure> {
        if self.kind != Some(DeviceKind::Cuda) {
            return self.open(turns);
        }
        let device = Cuda::open(self.ordinal, Mode::Profiling, turns)?;
        let info = device.info().clone();
        Ok((Box::new(device), info))
    }

    /// Returns the vendor's sanitizer, or `None` if the device has a built-in one or none at all.
    pub fn sanitizer(&self) -> Option<Sanitizer> {
        let sanitizer = Sanitizer {
            commands: cuda::sanitizer::commands,
            findings: cuda::sanitizer::findings,
            release: cuda::release_context,
        };
        (self.kind == Some(DeviceKind::Cuda)).then_some(sanitizer)
    }

    /// Opens the device in a process that runs under the vendor's sanitizer. The worker that started it has the turn.
    pub fn open_sanitized(&self) -> Result<Box<dyn Device>, Failure> {
        Ok(Box::new(Cuda::open(self.ordinal, Mode::UnderSanitizer, &Turns::borrowed())?))
    }

    /// Opens an NVIDIA GPU, or else an AMD GPU, or else the CPU device. With the CPU device it also returns why
    /// CUDA could not be used.
    fn open_auto(&self, turns: &Turns) -> Result<(Box<dyn Device>, Option<String>), Failure> {
        let cuda_failure = match self.open_kind(DeviceKind::Cuda, turns) {
            Ok(device) => return Ok((device, None)),
            Err(failure) => failure,
        };
        // Loading HIP is slow, so it is tried only where AMD's kernel driver is present.
        if std::path::Path::new("/dev/kfd").exists()
            && let Some(device) = self.open_kind(DeviceKind::Hip, turns).or_log("open an AMD GPU")
        {
            return Ok((device, None));
        }
        turns.detach();
        let reason = cuda_failure.diagnostics.into_iter().next().map(|diagnostic| diagnostic.message);
        Ok((self.open_kind(DeviceKind::Cpu, turns)?, reason))
    }

    fn open_kind(&self, kind: DeviceKind, turns: &Turns) -> Result<Box<dyn Device>, Failure> {
        Ok(match kind {
            DeviceKind::Cpu => open_cpu(self.model.clone()),
            DeviceKind::Cuda => Box::new(Cuda::open(self.ordinal, Mode::Normal, turns)?),
            DeviceKind::Hip => Box::new(Hip::open(self.ordinal, turns)?),
        })
    }
}

/// Opens the CPU device with the limits of `gpu`.
pub fn open_cpu(gpu: Gpu) -> Box<dyn Device> {
    Box::new(Cpu::new(gpu))
}

/// Opens a CPU device that can record its launches and run them again.
pub fn open_cpu_for_replay(gpu: Gpu) -> Box<dyn Device> {
    Box::new(Cpu::for_replay(gpu))
}
