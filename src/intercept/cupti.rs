//! Has CUPTI call the hook, and reads what it passes.

use std::mem::offset_of;
use std::os::unix::ffi::OsStringExt;

use cudarc::cupti::sys::{
    CUpti_CallbackData, CUpti_CallbackDomain, CUpti_CallbackIdResource, CUpti_driver_api_trace_cbid as Id,
};

use super::process::Process;
use super::protocol::{GRAPH_LAUNCHES, KERNEL_LAUNCHES, Request};
use super::run::Goal;
use super::thread::{Thread, out, word};
use super::{Result, refusal};
use crate::diagnostic::{Code, Diagnostic};
use crate::toolkit::{self, Wheel};

const ALREADY_SUBSCRIBED: u32 = 39;
const SONAMES: [&str; 3] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so"];

/// What a call of the driver, other than a launch, means for a capture.
#[derive(Clone, Copy)]
pub enum Watched {
    /// Its first parameter receives a module or a library, and its second is the image or the image's path.
    Load,
    Unload,
    /// A stream starts to record its work into a graph, in place of doing it.
    BeginRecording,
    EndRecording,
    /// Its first parameter receives an executable graph, and its second is the graph.
    Instantiate,
    /// Its parameters are an executable graph, and the graph that it becomes.
    Update,
    /// Its parameters are an executable graph, a node and the node's new settings. This function does the same to a graph.
    SetNode(&'static str),
    /// It changes an executable graph in a way that klab does not follow.
    Alter,
    Destroy,
    EncodeIm2col,
    CreateTexture,
}

impl Watched {
    pub fn concerns_modules(self) -> bool {
        matches!(self, Self::Load | Self::Unload)
    }
}

/// The handles of the CUPTI that a process uses, and of the hook as its subscriber.
pub struct Subscription {
    library: u64,
    subscriber: u64,
}

const WATCHED: &[(Id, Watched)] = &[
    (Id::CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData, Watched::Load),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuModuleLoadDataEx, Watched::Load),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuModuleLoadFatBinary, Watched::Load),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuLibraryLoadData, Watched::Load),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuModuleLoad, Watched::Load),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuLibraryLoadFromFile, Watched::Load),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuModuleUnload, Watched::Unload),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuLibraryUnload, Watched::Unload),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, Watched::BeginRecording),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2_ptsz, Watched::BeginRecording),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCaptureToGraph, Watched::BeginRecording),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCaptureToGraph_ptsz, Watched::BeginRecording),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, Watched::EndRecording),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture_ptsz, Watched::EndRecording),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiate, Watched::Instantiate),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiate_v2, Watched::Instantiate),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiateWithFlags, Watched::Instantiate),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiateWithParams, Watched::Instantiate),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiateWithParams_ptsz, Watched::Instantiate),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecUpdate, Watched::Update),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecUpdate_v2, Watched::Update),
    (
        Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecKernelNodeSetParams,
        Watched::SetNode("cuGraphKernelNodeSetParams"),
    ),
    (
        Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecKernelNodeSetParams_v2,
        Watched::SetNode("cuGraphKernelNodeSetParams_v2"),
    ),
    (
        Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecMemcpyNodeSetParams,
        Watched::SetNode("cuGraphMemcpyNodeSetParams"),
    ),
    (
        Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecMemsetNodeSetParams,
        Watched::SetNode("cuGraphMemsetNodeSetParams"),
    ),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecHostNodeSetParams, Watched::SetNode("cuGraphHostNodeSetParams")),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecNodeSetParams, Watched::Alter),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecChildGraphNodeSetParams, Watched::Alter),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecEventRecordNodeSetEvent, Watched::Alter),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecEventWaitNodeSetEvent, Watched::Alter),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecExternalSemaphoresSignalNodeSetParams, Watched::Alter),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecExternalSemaphoresWaitNodeSetParams, Watched::Alter),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecBatchMemOpNodeSetParams, Watched::Alter),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphNodeSetEnabled, Watched::Alter),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuGraphExecDestroy, Watched::Destroy),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuTensorMapEncodeIm2col, Watched::EncodeIm2col),
    (Id::CUPTI_DRIVER_TRACE_CBID_cuTexObjectCreate, Watched::CreateTexture),
];

/// The fields of a `CUpti_CallbackData`.
pub struct DriverCall {
    pub function: String,
    /// The address of the struct that holds the function's parameters.
    pub params: u64,
    result: u64,
    symbol: u64,
}

pub fn watched(id: u32) -> Option<Watched> {
    WATCHED.iter().find(|(known, _)| *known as u32 == id).map(|(_, watched)| *watched)
}

/// Subscribes the hook's `callback`. A CUPTI that the program has loaded, as PyTorch does, must be the one that is used.
pub fn subscribe(thread: &mut Thread, callback: u64, goal: &Goal) -> Result<Subscription> {
    let loaded = SONAMES.map(|name| (name.as_bytes().to_vec(), libc::RTLD_NOLOAD));
    let installed = toolkit::cuda::libraries("cupti", None);
    let installed = installed.into_iter().map(|install| (install.path.into_os_string().into_vec(), 0));
    let on_its_path = SONAMES.map(|name| (name.as_bytes().to_vec(), 0));
    let mut error =
        Diagnostic::error(Code::MissingTool, "taking launches needs CUPTI, and libcupti was not found");
    for (name, flags) in loaded.into_iter().chain(installed).chain(on_its_path) {
        let Some(library) = thread.open(&name, flags)? else { continue };
        let Some(function) = thread.look_up(library, "cuptiSubscribe")? else { continue };
        let subscribed = thread.call_at(function, vec![out(), word(callback), word(0)])?;
        match subscribed.status() {
            0 => {
                let subscriber = subscribed.output(0);
                return enable(thread, library, subscriber, goal)
                    .map(|()| Subscription { library, subscriber });
            }
            ALREADY_SUBSCRIBED => {
                return Err(refusal("another tool is using CUPTI in this program, and only one can")
                    .help("run the program without its profiler or debugger"));
            }
            status => error.message = format!("{} returned error {status}", String::from_utf8_lossy(&name)),
        }
    }
    Err(error.help(toolkit::cuda::how_to_install(&[Wheel::Cupti], None)))
}

fn enable(thread: &mut Thread, library: u64, subscriber: u64, goal: &Goal) -> Result<()> {
    let driver = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_DRIVER_API;
    let mut callbacks = Vec::from(KERNEL_LAUNCHES.map(|id| (driver, id)));
    if !matches!(goal, Goal::List) {
        callbacks.extend(GRAPH_LAUNCHES.map(|id| (driver, id)));
        callbacks.extend(WATCHED.iter().map(|(id, _)| (driver, *id as u32)));
        let loaded = CUpti_CallbackIdResource::CUPTI_CBID_RESOURCE_MODULE_LOADED;
        callbacks.push((CUpti_CallbackDomain::CUPTI_CB_DOMAIN_RESOURCE, loaded as u32));
    }
    let too_old = |what: String| refusal(what).help("klab capture needs the CUPTI of CUDA 12.4 or later");
    let function = thread.look_up(library, "cuptiEnableCallback")?;
    let function = function.ok_or_else(|| too_old("CUPTI has no `cuptiEnableCallback`".into()))?;
    for (domain, id) in callbacks {
        let args = vec![word(1), word(subscriber), word(domain as u64), word(id.into())];
        let status = thread.call_at(function, args)?.status();
        if status != 0 {
            return Err(too_old(format!("CUPTI returned error {status} for its callback {id}")));
        }
    }
    if let Goal::List = goal
        && let status @ 1.. = thread.ask::<u64>(Request::Time { cupti: library })?
    {
        return Err(refusal(format!("CUPTI returned error {status}, so kernels were not counted or timed")));
    }
    Ok(())
}

/// Has CUPTI report each of the driver's functions from now on.
pub fn report_every_call(thread: &mut Thread, process: &Process) -> Result<()> {
    let cannot = || refusal("CUPTI does not report the driver's calls");
    let &Subscription { library, subscriber } = process.subscription.get().ok_or_else(cannot)?;
    let function = thread.look_up(library, "cuptiEnableDomain")?.ok_or_else(cannot)?;
    let args = vec![word(1), word(subscriber), word(CUpti_CallbackDomain::CUPTI_CB_DOMAIN_DRIVER_API as u64)];
    if thread.call_at(function, args)?.status() == 0 { Ok(()) } else { Err(cannot()) }
}

impl DriverCall {
    pub fn read(thread: &mut Thread, address: u64) -> Result<Self> {
        let data = thread.read(address, offset_of!(CUpti_CallbackData, context))?;
        Ok(Self {
            function: thread.read_string(data.u64(offset_of!(CUpti_CallbackData, functionName)))?,
            params: data.u64(offset_of!(CUpti_CallbackData, functionParams)),
            result: data.u64(offset_of!(CUpti_CallbackData, functionReturnValue)),
            symbol: data.u64(offset_of!(CUpti_CallbackData, symbolName)),
        })
    }

    /// Returns the kernel's symbol. Only a kernel's launch has one.
    pub fn symbol(&self, thread: &mut Thread) -> Result<String> {
        thread.read_string(self.symbol)
    }

    /// Returns the `CUresult` of a call that has returned.
    pub fn result(&self, thread: &mut Thread) -> Result<u32> {
        Ok(thread.read(self.result, 4)?.u32(0))
    }

    /// Returns the handle by which the driver's plain functions know a stream that this call was given.
    pub fn stream(&self, given: u64) -> u64 {
        const PER_THREAD: u64 = 2;
        let is_per_thread = self.function.ends_with("_ptsz") || self.function.ends_with("_ptds");
        if given == 0 && is_per_thread { PER_THREAD } else { given }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hook_has_the_numbers_of_cuptis_header() {
        let kernels = [
            Id::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
            Id::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
            Id::CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel,
            Id::CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz,
            Id::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
            Id::CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
        ];
        let graphs =
            [Id::CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, Id::CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz];
        assert_eq!(
            (kernels.map(|id| id as u32), graphs.map(|id| id as u32)),
            (KERNEL_LAUNCHES, GRAPH_LAUNCHES)
        );
    }
}
