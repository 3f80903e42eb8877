//! The program's device code: what it has registered, and what of that has been loaded.
//!
//! An *image* is one fatbin, which is usually one source file's. It is known by the address of nvcc's wrapper around
//! it. Kernels and variables are known by the addresses of their stand-ins in the host code. An image is read only when
//! something in it is first used.

use std::collections::{BTreeSet, HashMap};

use super::allocations::{Allocation, Kind};
use super::backtrace::shortened;
use super::caller::Caller;
use super::error::{CudaError, Result};
use super::process::Process;
use crate::blob::Blob;
use crate::device::{Cpu, Device, KernelId, ModuleId};
use crate::diagnostic::{self, Diagnostic, Failure};
use crate::gpu::{Arch, Dim3, Gpu};
use crate::kernel::cubin::Cubin;
use crate::kernel::fatbin::{self, MemberKind};
use crate::kernel::link::{Keep, link};
use crate::kernel::{self, Artifact, Entry, SourceFile, ptx};

/// A wrapper of this version also lists the fatbins that were linked to make its own.
const LINKED_WRAPPER: u32 = 2;
/// The dynamic and static shared memory that a block may have without opting in.
pub const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// What nvcc's start-up code has registered.
#[derive(Clone, Default)]
pub struct Registry {
    pub kernels: HashMap<u64, Symbol>,
    pub variables: HashMap<u64, Symbol>,
    /// Each managed variable, by the address of the pointer through which the host uses it.
    pub managed: HashMap<u64, Symbol>,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub image: u64,
    /// The address of its name.
    pub name: u64,
}

#[derive(Default)]
pub struct Code {
    pub modules: HashMap<u64, Module>,
    pub kernels: HashMap<u64, Kernel>,
    /// The symbol of the kernel that the call in progress is about, if any.
    pub last_kernel: Option<String>,
    pub has_heap: bool,
}

pub struct Module {
    pub id: ModuleId,
    pub artifact: Artifact,
    /// What the program holds, or the linked PTX if that is several fatbins.
    pub image: Blob,
}

pub struct Kernel {
    pub image: u64,
    pub entry: Entry,
    /// This is `None` until the kernel is first launched.
    decoded: Option<KernelId>,
    pub max_dynamic_shared: u32,
    pub carveout: Option<u8>,
    pub allows_large_clusters: bool,
    /// The cluster that the kernel was compiled for, or that the program has set.
    pub required_cluster: Option<Dim3>,
    pub cluster_policy: u32,
}

impl Registry {
    pub fn images_with_managed_variables(&self) -> BTreeSet<u64> {
        self.managed.values().map(|symbol| symbol.image).collect()
    }

    pub fn remove(&mut self, image: u64) {
        for symbols in [&mut self.kernels, &mut self.variables, &mut self.managed] {
            symbols.retain(|_, symbol| symbol.image != image);
        }
    }
}

impl Module {
    /// Returns the compute capability that the PTX was compiled for.
    pub fn ptx_capability(&self) -> u32 {
        match self.artifact.target.as_deref().and_then(Arch::parse) {
            Some(Arch::Nvidia(capability)) => capability,
            _ => 0,
        }
    }
}

impl Process<'_> {
    /// Returns the kernel whose host function is at this address, and loads its image if need be.
    pub fn kernel(&mut self, caller: &mut Caller, function: u64) -> Result<&mut Kernel> {
        if !self.code.kernels.contains_key(&function) {
            let symbol = self.registry.lock().kernels.get(&function).copied();
            let unknown = || CudaError::InvalidDeviceFunction.because("that function is not a kernel");
            let Symbol { image, name } = symbol.ok_or_else(unknown)?;
            let name = caller.read_text(name)?;
            self.code.last_kernel = Some(name.clone());
            self.load(caller, image)?;
            let entry = self.code.modules[&image].artifact.entries.iter().find(|entry| entry.name == name);
            let missing = || CudaError::InvalidDeviceFunction.because(format!("the PTX has no `{name}`"));
            let entry = entry.ok_or_else(missing)?.clone();
            let kernel = Kernel {
                image,
                decoded: None,
                max_dynamic_shared: DEFAULT_SHARED_BYTES.saturating_sub(entry.resources.static_shared),
                carveout: None,
                allows_large_clusters: false,
                required_cluster: entry.bounds.required_cluster,
                cluster_policy: 0,
                entry,
            };
            self.code.kernels.insert(function, kernel);
        }
        let kernel = self.code.kernels.get_mut(&function).ok_or(CudaError::InvalidDeviceFunction)?;
        self.code.last_kernel = Some(kernel.entry.name.clone());
        Ok(kernel)
    }

    /// Returns the device's handle for a kernel, and decodes the kernel if need be.
    pub fn decoded(&mut self, caller: &mut Caller, function: u64) -> Result<KernelId> {
        if let Some(id) = self.kernel(caller, function)?.decoded {
            return Ok(id);
        }
        if !std::mem::replace(&mut self.code.has_heap, true) {
            self.device.replace_heap(Cpu::DEFAULT_HEAP_BYTES)?;
        }
        let kernel = self.code.kernels.get_mut(&function).ok_or(CudaError::InvalidDeviceFunction)?;
        let id = self.device.kernel(self.code.modules[&kernel.image].id, &kernel.entry)?.id;
        kernel.decoded = Some(id);
        Ok(id)
    }

    /// Returns the address and the size of the variable that the program names by this address.
    pub fn variable(&mut self, caller: &mut Caller, host_variable: u64) -> Result<(u64, u64)> {
        // The host names a managed variable by where it really is.
        if let Some(managed) =
            self.allocations.at(host_variable).filter(|one| one.kind == Kind::ManagedVariable)
        {
            return Ok((managed.address, managed.bytes));
        }
        let symbol = self.registry.lock().variables.get(&host_variable).copied();
        let unknown =
            || CudaError::InvalidSymbol.because("that is not a `__device__` or `__constant__` variable");
        let Symbol { image, name } = symbol.ok_or_else(unknown)?;
        self.load(caller, image)?;
        let name = caller.read_text(name)?;
        self.device.global(self.code.modules[&image].id, &name).map_err(|_| unknown())
    }

    /// Loads an image, unless it is loaded.
    pub fn load(&mut self, caller: &mut Caller, image: u64) -> Result {
        if self.code.modules.contains_key(&image) {
            return Ok(());
        }
        let program = self.executable().file_name().unwrap_or_default().display().to_string();
        let (artifact, bytes) = read_image(caller, image, &program, self.gpu())?;
        let id = self.device.load_ptx(&artifact.name, artifact.image.bytes())?;

        let managed = self.registry.lock().managed.clone();
        let mut pointers = HashMap::new();
        for (pointer, symbol) in managed.into_iter().filter(|(_, symbol)| symbol.image == image) {
            pointers.insert(caller.read_text(symbol.name)?, pointer);
        }
        for global in artifact.globals.iter().filter(|global| global.size > 0) {
            let (device_address, bytes) = self.device.global(id, &global.name)?;
            let label = global.name.clone();
            let mut variable = Allocation {
                address: device_address,
                device_address,
                bytes,
                kind: Kind::Variable,
                label,
                origin: None,
            };
            if let Some(&pointer) = pointers.get(&global.name) {
                let (memory, address) = self.allocations.shared.allocate(caller, bytes)?;
                self.device.move_variable(id, &global.name, memory, address)?;
                caller.write_word(pointer, address)?;
                variable = Allocation { address, kind: Kind::ManagedVariable, ..variable };
            }
            self.allocations.insert(variable);
        }
        self.code.modules.insert(image, Module { id, artifact, image: bytes });
        Ok(())
    }
}

/// Reads the PTX of an image, with the registers that a cubin beside it tells. Also returns the bytes to keep of it.
fn read_image(caller: &mut Caller, image: u64, program: &str, gpu: &Gpu) -> Result<(Artifact, Blob)> {
    let wrapper = caller.read(image, 24)?;
    let own = read_fatbin(caller, wrapper.word(8))?;
    let members = fatbin::members(&own)?;
    let (text, kept) = if wrapper.int(4) == LINKED_WRAPPER && wrapper.word(16) != 0 {
        let mut parts = Vec::new();
        for slot in (wrapper.word(16)..).step_by(8) {
            let address = caller.read(slot, 8)?.word(0);
            if address == 0 {
                break;
            }
            parts.push(read_fatbin(caller, address)?);
        }
        let mut texts = Vec::new();
        for part in &parts {
            texts.push(best_ptx(part, program, gpu)?);
        }
        let text = link(&texts, Keep::All)?;
        (text.clone(), Blob::new(text))
    } else {
        (best_ptx(&own, program, gpu)?, Blob::new(&own[..]))
    };
    let file = SourceFile::new(kernel::ptx_label(program), with_short_paths(&text));
    let mut artifact = kernel::from_image(&file, None, &gpu.arch)?;
    if let Some(cubin) = fatbin::best(&members, MemberKind::Cubin, &gpu.arch) {
        let assembled = Cubin::parse(&cubin.unpack()?)?.entries();
        let resources: HashMap<_, _> =
            assembled.into_iter().map(|entry| (entry.name, entry.resources)).collect();
        for entry in &mut artifact.entries {
            if let Some(known) = resources.get(&entry.name) {
                entry.resources.vendor = known.vendor;
                entry.resources.local = known.local;
            }
        }
    }
    Ok((artifact, kept))
}

fn read_fatbin(caller: &mut Caller, address: u64) -> Result<Vec<u8>> {
    let header = caller.read(address, 16)?;
    if !header.0.starts_with(&fatbin::MAGIC) {
        return Err(Diagnostic::error(
            diagnostic::Code::InvalidKernelFile,
            "the program's device code is no fatbin",
        )
        .into());
    }
    Ok(caller.read(address, u64::from(header.int(4) >> 16) + header.word(8))?.0)
}

/// Returns the newest PTX in a fatbin that the GPU runs.
fn best_ptx(bytes: &[u8], program: &str, gpu: &Gpu) -> std::result::Result<String, Failure> {
    let members = fatbin::members(bytes)?;
    if let Some(member) = fatbin::best(&members, MemberKind::Ptx, &gpu.arch) {
        return Ok(ptx::clean(&member.unpack()?));
    }
    let targets = Vec::from_iter(members.iter().map(|member| member.target.as_str())).join(", ");
    let number = gpu.arch.to_string().replace("sm_", "");
    let add_ptx = format!(
        "build it with `-gencode arch=compute_{number},code=compute_{number}`; \
         in CMake, with `-DCMAKE_CUDA_ARCHITECTURES={number}`"
    );
    let error = match members.iter().find(|member| member.kind == MemberKind::Ptx) {
        Some(other) => {
            let message = format!("{program} is built for {targets}, and the {} is {}", gpu.name, gpu.arch);
            let arch = Arch::parse(&other.target).unwrap_or(gpu.arch.clone());
            Diagnostic::error(diagnostic::Code::WrongArchitecture, message)
                .help(format!("model its own GPU with `--gpu {arch}`, or {add_ptx}"))
        }
        None => {
            let message =
                format!("the CPU device runs PTX, and {program} holds none, only code for {targets}");
            Diagnostic::error(diagnostic::Code::Unsupported, message).help(add_ptx)
        }
    };
    Err(Failure::unavailable(error))
}

/// Spells the source files that PTX names as the user would.
fn with_short_paths(text: &str) -> String {
    let mut short = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        match line.trim_start().strip_prefix(".file").and_then(|rest| rest.split('"').nth(1)) {
            Some(path) => short += &line.replacen(path, &shortened(path), 1),
            None => short += line,
        }
    }
    short
}
