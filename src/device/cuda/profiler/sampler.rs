//! One session of CUPTI's PC sampling.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_char;

use cudarc::cupti::sys::CUpti_PCSamplingCollectionMode::{
    CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS, CUPTI_PC_SAMPLING_COLLECTION_MODE_KERNEL_SERIALIZED,
};
use cudarc::cupti::sys::CUpti_PCSamplingConfigurationAttributeType::*;
use cudarc::cupti::sys::{
    CUpti_PCSamplingConfigurationInfo, CUpti_PCSamplingData, CUpti_PCSamplingPCData,
    CUpti_PCSamplingStallReason,
};
use cudarc::driver::sys::CUcontext;

use super::api::{self, Api, Params, failed, text_at};
use super::current_context;
use crate::device::Result;
use crate::outcome::{Samples, StallReason};

/// A buffer has room for the samples of this many instructions.
const BUFFER_INSTRUCTIONS: usize = 2000;
/// This many buffers hold far more instructions than any kernel has.
const MAX_READS: usize = 1000;
/// CUPTI would take 512 MiB of the GPU's memory, and needs a millisecond to prepare each MiB. This much is ample.
const HARDWARE_BYTES_PER_SAMPLE: usize = 256;
const LEAST_HARDWARE_BYTES: usize = 16 << 20;
const REASON_NAME_BYTES: usize = 128;

/// The samples of some launches.
#[derive(Default)]
pub struct Tally {
    /// The key is a function's symbol, and an offset in it.
    pub instructions: BTreeMap<(String, u64), Samples>,
    pub dropped: u64,
    /// These fell in code that CUPTI does not know.
    pub unplaced: u64,
}

/// Holds the GPU's sampler, which no other process can use meanwhile.
pub struct Sampler<'a> {
    api: &'a Api,
    context: CUcontext,
    /// These are the reasons that klab counts, by CUPTI's index.
    reasons: HashMap<u32, StallReason>,
    /// These are all of CUPTI's indices, to which it may keep a pointer.
    indices: Vec<u32>,
    /// CUPTI keeps a pointer to this, and holds records in it until they are asked for.
    held: Buffer,
    received: Buffer,
}

/// Room for records, in the form that CUPTI fills. The header points to the records, and each of them to its counts.
struct Buffer {
    header: *mut CUpti_PCSamplingData,
    _records: Vec<CUpti_PCSamplingPCData>,
    _counts: Vec<CUpti_PCSamplingStallReason>,
}

impl Buffer {
    fn new(reasons: usize) -> Self {
        let nothing = CUpti_PCSamplingStallReason { pcSamplingStallReasonIndex: 0, samples: 0 };
        let mut counts = vec![nothing; BUFFER_INSTRUCTIONS * reasons];
        // SAFETY: both types hold only numbers and pointers.
        let (record, header): (CUpti_PCSamplingPCData, CUpti_PCSamplingData) = unsafe { std::mem::zeroed() };
        let mut records = Vec::from_iter(counts.chunks_mut(reasons.max(1)).map(|counts| {
            CUpti_PCSamplingPCData { size: size_of_val(&record), stallReason: counts.as_mut_ptr(), ..record }
        }));
        let header = CUpti_PCSamplingData {
            size: size_of_val(&header),
            collectNumPcs: records.len(),
            pPcData: records.as_mut_ptr(),
            ..header
        };
        Self { header: Box::into_raw(Box::new(header)), _records: records, _counts: counts }
    }

    fn header(&self) -> CUpti_PCSamplingData {
        // SAFETY: the header is live. CUPTI writes to it behind the compiler's back.
        unsafe { self.header.read_volatile() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` made it from a box.
        drop(unsafe { Box::from_raw(self.header) });
    }
}

impl<'a> Sampler<'a> {
    /// Each SM takes a sample every 2^`period` cycles, and a launch gives about `most_samples` at most. Kernels are
    /// sampled one at a time, unless some are in graphs.
    pub fn begin(api: &'a Api, period: u32, most_samples: usize, has_graphs: bool) -> Result<Self> {
        let context = current_context()?;
        // SAFETY: the context is current.
        unsafe { api.call(api::SamplingEnable { ctx: context, ..Params::zeroed() })? };
        let mut sampler = Self {
            api,
            context,
            reasons: HashMap::new(),
            indices: Vec::new(),
            held: Buffer::new(0),
            received: Buffer::new(0),
        };
        let mut indices = sampler.read_reasons()?;
        sampler.held = Buffer::new(indices.len());
        sampler.received = Buffer::new(indices.len());

        let mut attributes = [
            CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD,
            CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON,
            CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER,
            CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE,
            CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL,
            CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE,
        ]
        .map(|kind| {
            // SAFETY: zeros are a valid value of each field.
            let blank = unsafe { std::mem::zeroed() };
            CUpti_PCSamplingConfigurationInfo { attributeType: kind, ..blank }
        });
        let [rate, reasons, buffer, mode, control, size] =
            attributes.each_mut().map(|info| &mut info.attributeData);
        rate.samplingPeriodData.samplingPeriod = period;
        reasons.stallReasonData.stallReasonCount = indices.len();
        reasons.stallReasonData.pStallReasonIndex = indices.as_mut_ptr();
        buffer.samplingDataBufferData.samplingDataBuffer = sampler.held.header.cast();
        mode.collectionModeData.collectionMode = if has_graphs {
            CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS
        } else {
            CUPTI_PC_SAMPLING_COLLECTION_MODE_KERNEL_SERIALIZED
        };
        control.enableStartStopControlData.enableStartStopControl = 1;
        size.hardwareBufferSizeData.hardwareBufferSize =
            LEAST_HARDWARE_BYTES.max((most_samples * HARDWARE_BYTES_PER_SAMPLE).next_power_of_two());
        // SAFETY: the attributes come with their number. The sampler keeps the buffer until it has disabled sampling.
        unsafe {
            api.call(api::SamplingConfigure {
                ctx: context,
                numAttributes: attributes.len(),
                pPCSamplingConfigurationInfo: attributes.as_mut_ptr(),
                ..Params::zeroed()
            })?;
        }
        sampler.indices = indices;
        Ok(sampler)
    }

    /// Samples the kernels that `launch` runs and waits for, and adds them to `tally`.
    pub fn sample(&mut self, tally: &mut Tally, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: sampling is enabled in this context.
        unsafe {
            self.api.call(api::SamplingStart { ctx: self.context, ..Params::zeroed() })?;
            let launched = launch();
            launched.and(self.api.call(api::SamplingStop { ctx: self.context, ..Params::zeroed() }))?;
        }
        for _ in 0..MAX_READS {
            let received = self.receive(tally)?;
            let held = self.held.header();
            let is_more_held = received.totalNumPcs > 0 && held.totalNumPcs + held.remainingNumPcs > 0;
            if received.remainingNumPcs == 0 && !is_more_held {
                return Ok(());
            }
        }
        Err(failed("CUPTI's samples do not end"))
    }

    /// Adds one buffer of records to `tally`, and returns its header.
    fn receive(&mut self, tally: &mut Tally) -> Result<CUpti_PCSamplingData> {
        // SAFETY: the buffer has the room that its header says, and CUPTI says how much of it is filled.
        unsafe {
            // A call that has nothing to give must not leave the last call's records to be counted again.
            let header = &mut *self.received.header;
            (header.totalNumPcs, header.remainingNumPcs, header.droppedSamples) = (0, 0, 0);
            header.nonUsrKernelsTotalSamples = 0;
            let data = self.received.header.cast();
            self.api.call(api::SamplingData {
                ctx: self.context,
                pcSamplingData: data,
                ..Params::zeroed()
            })?;
            let header = self.received.header();
            tally.unplaced += header.nonUsrKernelsTotalSamples;
            tally.dropped += header.droppedSamples;
            for record in std::slice::from_raw_parts(header.pPcData, header.totalNumPcs) {
                let samples =
                    tally.instructions.entry((text_at(record.functionName), record.pcOffset)).or_default();
                for count in std::slice::from_raw_parts(record.stallReason, record.stallReasonCount) {
                    if let Some(&reason) = self.reasons.get(&count.pcSamplingStallReasonIndex) {
                        samples.add(reason, count.samples.into());
                    }
                }
            }
            Ok(header)
        }
    }

    /// Learns what the chip's reasons mean, and returns the index of each.
    fn read_reasons(&mut self) -> Result<Vec<u32>> {
        let mut count = 0;
        // SAFETY: the call writes to this local.
        unsafe {
            self.api.call(api::ReasonCount {
                ctx: self.context,
                numStallReasons: &mut count,
                ..Params::zeroed()
            })?
        };
        // This is CUPTI's only sign that it could not load its companion libraries.
        if count == 0 {
            return Err(failed(&format!(
                "{} knows no reasons for stalls on this GPU",
                self.api.path.display()
            )));
        }
        let mut indices = vec![0; count];
        let mut names = vec![[0 as c_char; REASON_NAME_BYTES]; count];
        let mut pointers = Vec::from_iter(names.iter_mut().map(|name| name.as_mut_ptr()));
        // SAFETY: there is an index and a name's room for each reason, and CUPTI writes C strings.
        unsafe {
            self.api.call(api::Reasons {
                ctx: self.context,
                numStallReasons: count,
                stallReasonIndex: indices.as_mut_ptr(),
                stallReasons: pointers.as_mut_ptr(),
                ..Params::zeroed()
            })?;
            for (&index, name) in indices.iter().zip(pointers) {
                self.reasons.extend(reason_named(&text_at(name)).map(|reason| (index, reason)));
            }
        }
        Ok(indices)
    }
}

impl Drop for Sampler<'_> {
    fn drop(&mut self) {
        // SAFETY: sampling is enabled in this context, and the buffers outlive the call.
        unsafe { self.api.release(api::SamplingDisable { ctx: self.context, ..Params::zeroed() }) };
        // CUPTI learns of the kernels that are loaded between sessions only if it attaches anew.
        self.api.finalize();
    }
}

/// Reads one of CUPTI's names. Some name totals, and those that end in `_not_issued` count some samples again.
fn reason_named(name: &str) -> Option<StallReason> {
    let key = name.strip_prefix("smsp__pcsamp_warps_issue_stalled_")?;
    (!key.ends_with("_not_issued")).then(|| StallReason::from_key(key))
}
