//! Allocating and freeing memory, and asking about it.

use super::Table;
use super::device::take_device;
use super::properties::TEXTURE_ALIGNMENT;
use crate::exec::allocations::Kind;
use crate::exec::caller::Caller;
use crate::exec::error::{CudaError, Result, unserved};
use crate::exec::process::{Process, Setting};
use crate::exec::streams::StreamId;

/// All pools are one, because a pool only decides when memory goes back to the system.
const POOL: u64 = 0x800;
/// The device of a pointer that CUDA does not know.
const NO_DEVICE: i32 = -2;

pub const CALLS: Table = &[
    ("cudaMalloc", |process, caller| allocate(process, caller, Kind::Device)),
    ("cudaMallocManaged", |process, caller| allocate(process, caller, Kind::Managed)),
    ("cudaMallocHost", |process, caller| allocate(process, caller, Kind::Pinned { flags: 0 })),
    ("cudaHostAlloc", allocate_pinned),
    ("cudaMallocPitch", allocate_pitched),
    ("cudaMalloc3D", allocate_3d),
    ("cudaMallocAsync", allocate_async),
    ("cudaMallocFromPoolAsync", allocate_async),
    ("cudaFree", free),
    ("cudaFreeAsync", free),
    ("cudaFreeHost", free_pinned),
    ("cudaHostRegister", register),
    ("cudaHostUnregister", unregister),
    ("cudaHostGetDevicePointer", device_pointer),
    ("cudaHostGetFlags", host_flags),
    ("cudaPointerGetAttributes", pointer_attributes),
    ("cudaMemGetInfo", memory_info),
    ("cudaGetSymbolAddress", symbol),
    ("cudaGetSymbolSize", symbol),
    ("cudaMemPrefetchAsync", hint),
    ("cudaMemPrefetchAsync_v2", hint),
    ("cudaMemAdvise", hint),
    ("cudaMemAdvise_v2", hint),
    ("cudaStreamAttachMemAsync", attach),
    ("cudaDeviceGetDefaultMemPool", device_pool),
    ("cudaDeviceGetMemPool", device_pool),
    ("cudaMemPoolCreate", create_pool),
    ("cudaMemPoolDestroy", |_, caller| take_pool(caller)),
    ("cudaMemPoolTrimTo", |_, caller| take_pool(caller)),
    ("cudaDeviceSetMemPool", |_, caller| take_device(caller).and_then(|()| take_pool(caller))),
    ("cudaMemPoolSetAttribute", pool_attribute),
    ("cudaMemPoolGetAttribute", pool_attribute),
];

fn allocate(process: &mut Process, caller: &mut Caller, kind: Kind) -> Result {
    let [out, bytes] = caller.words();
    allocate_into(process, caller, out, bytes, kind)
}

fn allocate_into(process: &mut Process, caller: &mut Caller, out: u64, bytes: u64, kind: Kind) -> Result {
    caller.write_word(out, 0)?;
    let address = process.allocate(caller, bytes, kind)?;
    caller.write_word(out, address)
}

fn allocate_pinned(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, bytes] = caller.words();
    let flags = caller.int();
    allocate_into(process, caller, out, bytes, Kind::Pinned { flags })
}

fn pitch_for(width: u64) -> Result<u64> {
    Ok(width.checked_next_multiple_of(TEXTURE_ALIGNMENT.into()).ok_or(CudaError::MemoryAllocation)?)
}

fn allocate_pitched(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, out_pitch, width, height] = caller.words();
    let pitch = pitch_for(width)?;
    caller.write_word(out_pitch, pitch)?;
    allocate_into(process, caller, out, pitch.saturating_mul(height), Kind::Device)
}

fn allocate_3d(process: &mut Process, caller: &mut Caller) -> Result {
    let out = caller.word();
    let [width, height, depth] = caller.large_struct()?;
    let pitch = pitch_for(width)?;
    caller.write(out, bytemuck::bytes_of(&[0, pitch, width, height]))?;
    allocate_into(process, caller, out, pitch.saturating_mul(height).saturating_mul(depth), Kind::Device)
}

fn check_not_recording(process: &mut Process, caller: &Caller, stream: StreamId) -> Result {
    if process.is_recording(stream)? {
        Err(unserved(format!("`{}` in a graph", caller.function)))
    } else {
        Ok(())
    }
}

fn allocate_async(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, bytes] = caller.words();
    if caller.function.contains("Pool") {
        take_pool(caller)?;
    }
    let stream = caller.stream();
    check_not_recording(process, caller, stream)?;
    allocate_into(process, caller, out, bytes, Kind::Device)
}

fn free(process: &mut Process, caller: &mut Caller) -> Result {
    let address = caller.word();
    if caller.function == "cudaFreeAsync" {
        let stream = caller.stream();
        check_not_recording(process, caller, stream)?;
    } else {
        process.wait_for_device(caller)?;
    }
    process.free(caller, address, |kind| matches!(kind, Kind::Device | Kind::Managed))
}

fn free_pinned(process: &mut Process, caller: &mut Caller) -> Result {
    let address = caller.word();
    process.wait_for_device(caller)?;
    process.free(caller, address, |kind| matches!(kind, Kind::Pinned { .. }))
}

fn register(process: &mut Process, caller: &mut Caller) -> Result {
    let [address, bytes] = caller.words();
    let flags = caller.int();
    let end = address.saturating_add(bytes);
    if address == 0 || bytes == 0 || end == u64::MAX {
        return Err(CudaError::InvalidValue.because("its range is null, empty or too long"));
    }
    if process.allocations.overlaps(address..end) {
        return Err(CudaError::HostMemoryAlreadyRegistered.into());
    }
    process.register(caller, address, bytes, flags)
}

fn unregister(process: &mut Process, caller: &mut Caller) -> Result {
    let address = caller.word();
    process.allocations.at(address).ok_or(CudaError::HostMemoryNotRegistered)?;
    process.free(caller, address, |kind| matches!(kind, Kind::Registered { .. }))
}

fn device_pointer(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, address] = caller.words();
    process.allocations.at(address).filter(|one| one.is_host_visible()).ok_or(CudaError::InvalidValue)?;
    process.allocations.expose(address);
    caller.write_word(out, address)
}

fn host_flags(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, address] = caller.words();
    match process.allocations.at(address).map(|allocation| allocation.kind) {
        Some(Kind::Pinned { flags } | Kind::Registered { flags }) => caller.write_int(out, flags),
        _ => Err(CudaError::InvalidValue.into()),
    }
}

fn pointer_attributes(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, address] = caller.words();
    // The first number is a `cudaMemoryType`.
    let (kind, device, device_pointer, host_pointer) =
        match process.allocations.at(address).map(|one| one.kind) {
            None => (0, NO_DEVICE, 0, address),
            Some(Kind::Pinned { .. } | Kind::Registered { .. }) => (1, 0, address, address),
            Some(Kind::Device | Kind::Array | Kind::Variable) => (2, 0, address, 0),
            Some(Kind::Managed | Kind::ManagedVariable) => (3, 0, address, address),
        };
    caller.write(
        out,
        [bytemuck::bytes_of(&[kind, device]), bytemuck::bytes_of(&[device_pointer, host_pointer])].concat(),
    )
}

fn memory_info(process: &mut Process, caller: &mut Caller) -> Result {
    let [free, total] = caller.words();
    caller.write_optional(free, process.free_bytes().to_le_bytes())?;
    caller.write_optional(total, process.gpu().memory.to_le_bytes())
}

fn symbol(process: &mut Process, caller: &mut Caller) -> Result {
    let [out, variable] = caller.words();
    let (address, bytes) = process.variable(caller, variable)?;
    caller.write_word(out, if caller.function.ends_with("Size") { bytes } else { address })
}

/// Checks that a range is managed memory, which never needs to move here.
fn check_managed(process: &Process, address: u64, bytes: u64) -> Result {
    match process.allocations.at(address) {
        Some(one)
            if matches!(one.kind, Kind::Managed | Kind::ManagedVariable)
                && bytes <= one.addresses().end - address =>
        {
            Ok(())
        }
        _ => Err(CudaError::InvalidValue.because("its range is not within managed memory")),
    }
}

fn hint(process: &mut Process, caller: &mut Caller) -> Result {
    let [address, bytes] = caller.words();
    check_managed(process, address, bytes)
}

fn attach(process: &mut Process, caller: &mut Caller) -> Result {
    process.streams.stream(caller.stream())?;
    hint(process, caller)
}

fn take_pool(caller: &mut Caller) -> Result {
    if caller.word() == POOL {
        Ok(())
    } else {
        Err(CudaError::InvalidValue.because("that pool does not exist"))
    }
}

fn device_pool(_: &mut Process, caller: &mut Caller) -> Result {
    let out = caller.word();
    take_device(caller)?;
    caller.write_word(out, POOL)
}

fn create_pool(_: &mut Process, caller: &mut Caller) -> Result {
    const PINNED_ON_DEVICE_0: [u32; 4] = [1, 0, 1, 0];
    let [out, properties] = caller.words();
    if caller.read(properties, 16)?.ints(0) != PINNED_ON_DEVICE_0 {
        return Err(unserved("`cudaMemPoolCreate` for a pool that is shared, or is not on the device"));
    }
    caller.write_word(out, POOL)
}

fn pool_attribute(process: &mut Process, caller: &mut Caller) -> Result {
    take_pool(caller)?;
    let attribute = caller.int();
    let value = caller.word();
    // The first three allow kinds of reuse, the fourth is the release threshold, and the rest are statistics.
    let (size, default) = match attribute {
        1..=3 => (4, 1),
        4 => (8, 0),
        _ => return Err(unserved(format!("attribute {attribute} of `{}`", caller.function))),
    };
    let setting = process.settings.entry(Setting::PoolAttribute(attribute)).or_insert(default);
    if caller.function.contains("Set") {
        *setting = crate::bytes::little_endian(&caller.read(value, size)?.0);
        return Ok(());
    }
    caller.write(value, &setting.to_le_bytes()[..size as usize])
}
