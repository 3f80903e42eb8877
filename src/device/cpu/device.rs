//! Implements `Device` for the CPU device, which holds memory, modules and kernels. The submodules add its other traits.

mod buffers;
mod instruments;
mod launches;
mod programs;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(super) use self::launches::Setup;
use super::decode::decode;
use super::execute::{Heap, PrintfOutput};
use super::matrix::tensor_map;
use super::memory::{BoundTexture, Memory, RegionKind};
use super::module::Module;
use super::program::{Callee, Program};
use super::replay::Timeline;
use super::sanitize::Streams;
use super::schedule;
use crate::blob::{Blobs, ContentId};
use crate::device::{
    Address, BufferChecks, Command, Control, Device, DeviceError, DeviceMemory, Instruments, KernelId,
    KernelInfo, ModuleId, Replay, Result, no_libraries,
};
use crate::diagnostic::{Code, Diagnostic, Failure, Place};
use crate::gpu::{Geometry, Gpu, Occupancy, Resources};
use crate::kernel::ptx::{self, Statement};
use crate::kernel::{Entry, Format};
use crate::outcome::{DeviceInfo, DeviceKind};
use crate::plan::{Image, TensorMap, Texture};

/// A device that executes PTX on the host's processor.
pub struct Cpu {
    info: DeviceInfo,
    pub(super) memory: Memory,
    modules: HashMap<ModuleId, Module>,
    kernels: HashMap<KernelId, Kernel>,
    last_id: u64,
    /// The heap's region, which is allocated when a kernel first needs it.
    heap: Option<Address>,
    pub(super) allocator: Mutex<Heap>,
    printed: Mutex<PrintfOutput>,
    /// The instant from which the clock registers count.
    epoch: Instant,
    /// The seed of the shuffled schedule, if launches use one.
    shuffle_seed: Option<u64>,
    /// What has run on each stream, while the sanitizer watches them.
    streams: Option<Streams>,
    /// Kernels are decoded for the debugger.
    is_for_replay: bool,
    /// Once a recording has begun, every command goes into it.
    pub(super) timeline: Option<Box<Timeline>>,
}

/// A decoded kernel of a loaded module.
struct Kernel {
    module: ModuleId,
    program: Arc<Program>,
    resources: Resources,
}

impl Cpu {
    /// Returns a device that has the limits of `gpu`, and reports its occupancy.
    pub fn new(gpu: Gpu) -> Self {
        let info = DeviceInfo {
            kind: DeviceKind::Cpu,
            name: "CPU".into(),
            gpu,
            driver: None,
            fallback_reason: None,
            is_exclusive: false,
            ceilings: None,
        };
        Self {
            info,
            memory: Memory::default(),
            modules: HashMap::new(),
            kernels: HashMap::new(),
            last_id: 0,
            heap: None,
            allocator: Mutex::default(),
            printed: Mutex::default(),
            epoch: Instant::now(),
            shuffle_seed: None,
            is_for_replay: false,
            timeline: None,
            streams: None,
        }
    }

    /// Returns a device that can record its launches and run them again.
    pub fn for_replay(gpu: Gpu) -> Self {
        Self { is_for_replay: true, ..Self::new(gpu) }
    }

    /// Loads a module from the text of its PTX. Diagnostics call it `name`.
    pub fn load_ptx(&mut self, name: &str, text: &[u8]) -> Result<ModuleId> {
        let bytes_available = self.free_memory()?;
        let module = Module::load(name, text, &mut self.memory, bytes_available)?;
        let id = ModuleId(self.next_id());
        self.modules.insert(id, module);
        Ok(id)
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

/// Returns the error for a request for something that this device never handed out, which is a bug in klab.
fn not_held(what: &str) -> DeviceError {
    Failure::unavailable(Diagnostic::error(Code::Internal, format!("the CPU device does not hold {what}")))
        .into()
}

/// Hashes the module's variables and the functions that the kernel can reach, ignoring their positions in the
/// file.
fn hash_code(module: &ptx::Module, program: &Program, entry: &str) -> ContentId {
    let reached = module.functions.iter().zip(&program.callees);
    let reached = reached.filter(|(function, callee)| function.name == entry || callee.is_some());
    let declared =
        |variable: &ptx::Variable| format!("{} {} {:?}", variable.name, variable.size(), variable.init);
    let statements =
        reached.flat_map(|(function, _)| function.body.iter().flatten()).map(|statement| match statement {
            Statement::Instruction(instruction) => {
                let guard = instruction.guard.as_ref().map(|guard| (guard.predicate, guard.negated));
                format!("{:?} {} {:?}", guard, instruction.mnemonic, instruction.operands)
            }
            Statement::Variable(variable) => declared(variable),
            Statement::Label(name, _) => (*name).into(),
            other => format!("{other:?}"),
        });
    ContentId::of_value(&statements.chain(module.variables.iter().map(declared)).collect::<Vec<_>>())
}

impl BufferChecks for Cpu {}

impl Device for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn default_timeout(&self) -> Duration {
        Duration::from_secs(60)
    }

    fn load(&mut self, image: &Image, blobs: &Blobs) -> Result<ModuleId> {
        if image.format == Format::Library {
            return Err(no_libraries());
        }
        let Some((name, text)) = &image.ptx else {
            let error = Diagnostic::error(
                Code::Unsupported,
                format!("the CPU device runs PTX, and {} holds only machine code", image.name),
            )
            .help("give the kernel's PTX or source, or run it on a GPU");
            return Err(Failure::unavailable(error.at(Place::file(&image.name))).into());
        };
        self.load_ptx(name, blobs.get(*text).ok_or_else(|| not_held(name))?.bytes())
    }

    fn unload(&mut self, module: ModuleId) {
        self.kernels.retain(|_, kernel| kernel.module != module);
        if let Some(module) = self.modules.remove(&module) {
            module.unload(&mut self.memory);
        }
    }

    fn kernel(&mut self, module: ModuleId, entry: &Entry) -> Result<KernelInfo> {
        let loaded = self.modules.get(&module).ok_or_else(|| not_held("that module"))?;
        let tree = loaded.ptx.tree();
        let program = decode(tree, &loaded.variables, entry, self.is_for_replay)?;
        let machine_code = hash_code(tree, &program, &entry.name);
        let allocates = program
            .callees
            .iter()
            .any(|callee| matches!(callee, Some(Callee::External(name)) if Heap::is_needed_by(name)));
        if allocates && self.heap.is_none() {
            self.heap = Some(self.reserve(Heap::BYTES, RegionKind::Heap)?);
            self.reset_globals(module)?;
        }
        let id = KernelId(self.next_id());
        let resources = entry.resources;
        self.kernels.insert(id, Kernel { module, program: program.into(), resources });
        Ok(KernelInfo { id, resources, machine_code })
    }

    fn global(&mut self, module: ModuleId, symbol: &str) -> Result<(Address, u64)> {
        let mut variables =
            self.modules.get(&module).into_iter().flat_map(|module| module.variables.values());
        let found = variables.find(|variable| variable.name == symbol).ok_or_else(|| not_held(symbol))?;
        Ok((found.address, found.bytes))
    }

    fn reset_globals(&mut self, module: ModuleId) -> Result<()> {
        self.modules.get(&module).ok_or_else(|| not_held("that module"))?.reset(&mut self.memory);
        self.allocator = self.heap.map(Heap::at).unwrap_or_default().into();
        Ok(())
    }

    fn occupancy(&mut self, kernel: KernelId, geometry: &Geometry) -> Result<Occupancy> {
        let kernel = self.kernels.get(&kernel).ok_or_else(|| not_held("that kernel"))?;
        Ok(self.info.gpu.occupancy(&kernel.resources, geometry))
    }

    fn encode_tensor_map(&mut self, map: &TensorMap, base: Address) -> Result<[u8; 128]> {
        Ok(tensor_map::encode(map, base))
    }

    fn texture(&mut self, texture: &Texture, base: Address) -> Result<u64> {
        let is_same = |bound: &BoundTexture| bound.base == base && bound.texture == *texture;
        let known = self.memory.textures.iter().position(|bound| bound.as_ref().is_some_and(is_same));
        Ok(known.map_or_else(|| self.bind_new_texture(texture, base), |index| index as u64 + 1))
    }

    fn execute(&mut self, commands: &[Command], control: &Control) -> Result<()> {
        if self.timeline.is_some() {
            return self.record(commands, control);
        }
        for command in commands {
            match command {
                Command::Launch(launch) => {
                    self.launch(launch, |dispatch| schedule::run(&dispatch, control))??
                }
                other => self.execute_on_host(other)?,
            }
        }
        Ok(())
    }

    fn replay(&mut self) -> Option<&mut dyn Replay> {
        if self.is_for_replay { Some(self) } else { None }
    }

    fn instruments(&mut self) -> Option<&mut dyn Instruments> {
        Some(self)
    }

    fn take_printed(&mut self) -> String {
        std::mem::take(self.printed.get_mut()).into_text()
    }
}
