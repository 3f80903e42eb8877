//! Reads everything about one launch: its kernel, its arguments, and its memory before and after.

use std::ops::Range;

use super::driver::GpuMemory;
use super::image::{self, InitialValue, PtxFacts};
use super::launch::{Extent, Launch, Param, Region, is_zero};
use super::memory::{Owners, ProgramMemory, too_much};
use super::modules::Function;
use super::pending::Pending;
use super::process::Stop;
use super::textures::Object;
use super::thread::Thread;
use super::{Result, reach, refusal, torch, triton};
use crate::blob::Blob;
use crate::diagnostic::Diagnostic;
use crate::gpu::{Arch, Geometry};
use crate::kernel::Artifact;
use crate::kernel::inference::{self, ParamKind};

/// A launch whose memory has been read before it, and not yet after.
pub struct Snapshot {
    launch: Launch,
    /// The addresses of the variables that matter only if the launch changes them.
    as_loaded: Vec<u64>,
    /// The windows that stop short of their allocation's end, by where they stop.
    open_ends: Vec<u64>,
    /// The textures and surfaces whose regions are copies.
    copied: Vec<Object>,
    too_much: Diagnostic,
}

struct Variable {
    addresses: Range<u64>,
    /// What it holds when the module has just been loaded, if a workspace can rely on that.
    initial: Option<Vec<u8>>,
}

/// A launch, apart from its memory.
pub struct Subject {
    pub symbol: String,
    pub image: Blob,
    pub artifact: Artifact,
    pub arch: Arch,
    pub geometry: Geometry,
    /// The bytes of each parameter.
    pub params: Vec<Vec<u8>>,
    pub inventory: torch::Inventory,
}

impl Stop<'_, '_> {
    /// Reads a launch's memory before and after `launch` makes it. If the first reading fails, `launch` is not called.
    pub fn take(
        &mut self,
        pending: &Pending,
        launch: impl FnOnce(&mut Thread) -> Result<()>,
    ) -> Result<Launch> {
        self.check_nothing_records()?;
        let (thread, symbol) = (&mut *self.thread, pending.symbol.clone());
        pending.check_is_alone()?;
        thread.synchronize()?;
        let arch = thread.arch()?;
        let function = Function::load(thread, pending.handle)?;
        let (image, artifact) = self.process.modules.image_of(thread, &function, &symbol, &arch)?;
        let layout = function.param_layout(thread)?;
        let params = pending.read_params(thread, &layout)?;
        let file = self.run.scratch.join(format!("tensors-{}.json", self.process.id));
        let inventory = torch::inventory(thread, &file, pending.is_in_graph)?;
        let file = self.run.scratch.join(format!("triton-{}.json", self.process.id));
        let triton = triton::origin(thread, &file, function.handle)?;

        let geometry = function.complete(thread, pending.geometry)?;
        let subject = Subject { symbol, image, artifact, arch, geometry, params, inventory };
        let bytes_held = self.process.chooser.lock().bytes_held();
        let memory = &mut GpuMemory { thread, module: function.module, process: self.process };
        let snapshot = Snapshot::read(memory, subject, self.selection.max_bytes, bytes_held)?;
        launch(memory.thread)?;
        memory.thread.synchronize()?;
        Ok(Launch { triton, ..snapshot.finish(memory)? })
    }
}

impl Snapshot {
    /// Reads the memory before a launch. Earlier steps hold `bytes_held` of the capture's `limit`.
    pub fn read(
        memory: &mut dyn ProgramMemory,
        subject: Subject,
        limit: u64,
        bytes_held: u64,
    ) -> Result<Self> {
        let Subject { symbol, image, artifact, arch, geometry, params: values, inventory } = subject;
        let facts = image::ptx_facts(&artifact, &symbol);
        let entry = image::entry(&artifact, &symbol).filter(|entry| entry.params.len() == values.len());
        let entry =
            entry.ok_or_else(|| refusal("the driver and its module disagree about its parameters"))?;
        let kinds = inference::infer(&artifact, &[entry]).remove(0).param_kinds;

        let torch::Inventory { mut tensors, blocks } = inventory;
        let mut owners = Owners::new(&blocks);
        let variables = find_variables(memory, &mut owners, &artifact, facts.as_ref())?;
        let mut params = Vec::new();
        let mut copied = Vec::new();
        for (bytes, kind) in values.into_iter().zip(&kinds) {
            params.push(reach::read_param(memory, &mut owners, &mut copied, bytes, kind)?);
        }
        check_is_self_contained(facts.as_ref(), &params)?;
        let mut starts = may_lead_to_pointers(&params, &kinds);
        starts.extend(variables.iter().map(|variable| variable.addresses.start));
        let stored = reach::stored_pointers(memory, &mut owners, &tensors, starts)?;

        let copied_bytes: u64 = copied.iter().map(Object::addresses).map(|it| it.end - it.start).sum();
        let too_much = too_much(owners.total_bytes() + copied_bytes, limit);
        let max_bytes =
            limit.saturating_sub(bytes_held).checked_sub(copied_bytes).ok_or_else(|| too_much.clone())?;
        let mut regions = Vec::new();
        for object in &copied {
            let (addresses, before) = (object.addresses(), object.read(memory)?);
            regions.push(Region {
                addresses,
                extent: Extent::Tensor,
                before,
                after: None,
                pointers: Vec::new(),
            });
        }
        let mut open_ends = Vec::new();
        for (addresses, extent) in owners.ranges(max_bytes)? {
            if extent == Extent::Window && owners.owner_of(addresses.end).is_some() {
                open_ends.push(addresses.end);
            }
            let pointers =
                stored.range(addresses.start..addresses.end.saturating_sub(7).max(addresses.start));
            let pointers = pointers.map(|(at, pointer)| (*at, *pointer)).collect();
            let before = memory.read_device(addresses.clone())?;
            regions.push(Region { addresses, extent, before, after: None, pointers });
        }
        tensors.retain(|tensor| regions.iter().any(|region| region.addresses.contains(&tensor.address)));

        let pointers: Vec<u64> =
            params.iter().flat_map(Param::addresses).chain(stored.into_values()).collect();
        let is_as_loaded = |variable: &&Variable| {
            let region = regions.iter().find(|region| region.addresses == variable.addresses);
            region.is_some_and(|region| Some(region.before.slice(0..region.length())) == variable.initial)
                && !pointers
                    .iter()
                    .any(|pointer| (variable.addresses.start..=variable.addresses.end).contains(pointer))
        };
        let as_loaded =
            variables.iter().filter(is_as_loaded).map(|variable| variable.addresses.start).collect();

        let launch = Launch { symbol, image, arch, geometry, params, regions, tensors, triton: None };
        Ok(Self { launch, as_loaded, open_ends, copied, too_much })
    }

    /// Reads the memory again, once the launch has ended.
    pub fn finish(mut self, memory: &mut dyn ProgramMemory) -> Result<Launch> {
        /// A kernel that changes any of the last bytes of a window has most likely gone on past it.
        const EDGE: u64 = 256;
        for region in &mut self.launch.regions {
            let after = match self.copied.iter().find(|object| object.addresses() == region.addresses) {
                Some(object) => object.read(memory)?,
                None => memory.read_device(region.addresses.clone())?,
            };
            let edge = region.length().saturating_sub(EDGE)..region.length();
            if self.open_ends.contains(&region.addresses.end)
                && after.slice(edge.clone()) != region.before.slice(edge)
            {
                return Err(self.too_much);
            }
            region.after = (after != region.before).then_some(after);
        }
        self.launch
            .regions
            .retain(|region| region.after.is_some() || !self.as_loaded.contains(&region.addresses.start));
        Ok(self.launch)
    }
}

/// Refuses a kernel that uses more than its arguments and its module's variables.
fn check_is_self_contained(facts: Option<&PtxFacts>, params: &[Param]) -> Result<()> {
    let Some(facts) = facts else { return Ok(()) };
    if facts.uses_textures && params.iter().all(|param| param.textures.is_empty()) {
        return Err(refusal("it uses a texture or a surface that is not among its arguments"));
    }
    if facts.names.iter().any(|name| name.contains("cudaLaunchDevice") || name.contains("CDP2LaunchDevice")) {
        return Err(refusal("it launches other kernels"));
    }
    Ok(())
}

/// Finds the variables that a kernel may use. Without PTX, that is all of its module's.
fn find_variables(
    memory: &mut dyn ProgramMemory,
    owners: &mut Owners,
    artifact: &Artifact,
    facts: Option<&PtxFacts>,
) -> Result<Vec<Variable>> {
    let mut symbols: Vec<&str> = artifact.globals.iter().map(|global| global.name.as_str()).collect();
    symbols.retain(|symbol| facts.is_none_or(|facts| facts.names.contains(*symbol)));
    let mut variables = Vec::new();
    for (symbol, initial) in symbols.iter().zip(image::initial_values(artifact, &symbols)) {
        let initial = match initial {
            InitialValue::Relocated => continue,
            // A variable that the kernel names and that starts as zeros may be an output, which needs its check.
            InitialValue::Bytes(bytes) if facts.is_none() || !is_zero(&bytes) => Some(bytes),
            _ => None,
        };
        if let Some(addresses) = memory.variable(symbol)?.filter(|addresses| !addresses.is_empty()) {
            owners.add_variable(symbol, addresses.clone());
            variables.push(Variable { addresses, initial });
        }
    }
    Ok(variables)
}

/// Lists the pointers in the parameters whose memory may hold further pointers.
fn may_lead_to_pointers(params: &[Param], kinds: &[ParamKind]) -> Vec<u64> {
    let mut starts = Vec::new();
    for (param, kind) in params.iter().zip(kinds) {
        let is_map = |offset: usize| param.tensor_maps.iter().any(|(at, _)| *at == offset);
        let offsets = param
            .pointers
            .iter()
            .filter(|&&offset| !is_map(offset) && !reach::leads_to_numbers(kind, offset));
        starts.extend(offsets.map(|&offset| param.word(offset)));
    }
    starts
}
