//! Copies and fills memory, wherever it is.
//!
//! Every transfer is of a *box*: some slices of some rows of some bytes. A plain one has a single row.

use std::ops::Range;

use super::allocations::Kind;
use super::caller::Caller;
use super::error::{CudaError, Result};
use super::process::Process;
use crate::device::{Address, Command, Cpu, DeviceMemory, Instruments, StreamEvent};
use crate::text::counted;

/// At most this much crosses the socket in one message.
const PIECE_BYTES: u64 = 1 << 20;
/// Registered memory is written back in blocks of this size, and only where a kernel changed it.
const COMPARED_BYTES: usize = 256;

/// The width in bytes, the height and the depth of a box.
#[derive(Clone, Copy)]
pub struct Extent(pub [u64; 3]);

/// Where a box lies.
#[derive(Clone, Copy)]
pub struct Side {
    pub address: u64,
    pub pitch: u64,
    pub slice_pitch: u64,
    /// The call says that this is device memory.
    pub must_be_device: bool,
}

#[derive(Clone, Copy)]
pub struct Copy {
    pub to: Side,
    pub from: Side,
    pub extent: Extent,
}

#[derive(Clone, Copy)]
pub struct Fill {
    pub to: Side,
    pub extent: Extent,
    /// The bytes to repeat, as `Command::Fill` takes them.
    pub pattern: u64,
}

/// How klab reaches one side of a transfer, and by which address.
#[derive(Clone, Copy)]
enum Location {
    /// Only the program has this memory.
    Program(u64),
    Device(Address),
    /// The device has it, and the program may write to it unseen.
    Shared(Address),
}

/// Registered memory as it was before a launch.
pub struct RegisteredCopy {
    address: u64,
    device_addresses: Range<Address>,
    before: Vec<u8>,
}

impl Extent {
    pub fn row(bytes: u64) -> Self {
        Self([bytes, 1, 1])
    }

    fn is_empty(self) -> bool {
        self.0.contains(&0)
    }
}

impl Side {
    pub fn plain(address: u64) -> Self {
        Self::pitched(address, 0, 0)
    }

    /// `rows` is the height of a slice of the whole allocation.
    pub fn pitched(address: u64, pitch: u64, rows: u64) -> Self {
        Self { address, pitch, slice_pitch: pitch.saturating_mul(rows), must_be_device: false }
    }

    /// Moves the box's corner by some bytes, rows and slices.
    pub fn moved(self, position: [u64; 3]) -> Self {
        Self { address: self.address.saturating_add(self.offset(position)), ..self }
    }

    fn offset(self, [x, y, z]: [u64; 3]) -> u64 {
        x.saturating_add(y.saturating_mul(self.pitch)).saturating_add(z.saturating_mul(self.slice_pitch))
    }

    /// Returns the bytes from the start of a box that is not empty to its end.
    fn span(self, Extent([width, height, depth]): Extent) -> Result<u64> {
        if height > 1 && self.pitch < width {
            let reason = format!("a pitch of {} bytes is less than the width of {width}", self.pitch);
            return Err(CudaError::InvalidPitchValue.because(reason));
        }
        if depth > 1 && self.slice_pitch < self.offset([width, height - 1, 0]) {
            let reason = format!("it covers {} of each slice, which has fewer", counted(height, "row"));
            return Err(CudaError::InvalidPitchValue.because(reason));
        }
        Ok(self.offset([width, height - 1, depth - 1]))
    }
}

impl Copy {
    /// `kind` is a `cudaMemcpyKind`.
    pub fn new(to: Side, from: Side, extent: Extent, kind: u32) -> Result<Self> {
        const DEFAULT: u32 = 4;
        if kind > DEFAULT {
            return Err(CudaError::InvalidMemcpyDirection.because(format!("{kind} is no cudaMemcpyKind")));
        }
        let to = Side { must_be_device: kind != DEFAULT && kind & 1 != 0, ..to };
        let from = Side { must_be_device: kind != DEFAULT && kind & 2 != 0, ..from };
        Ok(Self { to, from, extent })
    }
}

/// Cuts a box into runs of bytes. Each is an offset on the one side, an offset on the other, and a length.
fn runs(
    to: Side,
    from: Side,
    Extent([mut width, mut height, depth]): Extent,
) -> impl Iterator<Item = (u64, u64, u64)> {
    if to.pitch == width && from.pitch == width {
        (width, height) = (width * height, 1);
    }
    let rows = (0..depth).flat_map(move |z| (0..height).map(move |y| (y, z)));
    rows.flat_map(move |(y, z)| {
        let piece = move |x| (to.offset([x, y, z]), from.offset([x, y, z]), PIECE_BYTES.min(width - x));
        (0..width).step_by(PIECE_BYTES as usize).map(piece)
    })
}

impl Process<'_> {
    /// Finds a box that is not empty. `role` is what a message calls it.
    fn locate(&self, side: Side, extent: Extent, role: &str) -> Result<Location> {
        let (address, span) = (side.address, side.span(extent)?);
        let refuse = |reason: String| Err(CudaError::InvalidValue.because(format!("its {role} {reason}")));
        let Some(allocation) = self.allocations.at(address) else {
            return match address {
                0 => refuse("is a null pointer".into()),
                _ if !side.must_be_device && !Cpu::is_device_address(address) => {
                    Ok(Location::Program(address))
                }
                _ if self.allocations.was_freed(address) => refuse("has been freed".into()),
                _ if Cpu::is_device_address(address) => refuse("is outside every allocation".into()),
                _ => refuse("is not device memory".into()),
            };
        };
        let offset = address - allocation.address;
        if let Kind::Registered { .. } = allocation.kind {
            Ok(Location::Program(address))
        } else if span > allocation.bytes - offset {
            let size = counted(allocation.bytes, "byte");
            refuse(format!("is {} at offset {offset} of an allocation of {size}", counted(span, "byte")))
        } else if allocation.is_host_visible() {
            Ok(Location::Shared(allocation.on_device(address)))
        } else {
            Ok(Location::Device(address))
        }
    }

    pub fn copy(&mut self, caller: &mut Caller, &Copy { to, from, extent }: &Copy) -> Result {
        if extent.is_empty() {
            return Ok(());
        }
        let target = self.locate(to, extent, "destination")?;
        let source = self.locate(from, extent, "source")?;
        self.check_for_races(caller, (target, to), Some((source, from)), extent)?;
        // A copy to pageable memory is complete when it returns, and a plain one is unless the host has no part in it.
        let is_plain = !caller.function.contains("Async") && caller.function.contains("Memcpy");
        let is_on_device = matches!((target, source), (Location::Device(_), Location::Device(_)));
        if is_plain && !is_on_device || self.allocations.at(to.address).is_none() {
            self.wait_for_current_stream();
        }
        let mut runs = runs(to, from, extent).peekable();
        // The device's own copy also passes on which bytes are unwritten.
        if let (Location::Device(to), Location::Device(from)) = (target, source) {
            return runs.try_for_each(|(x, y, bytes)| {
                self.execute(Command::Copy { to: to + x, from: from + y, bytes })
            });
        }
        while runs.peek().is_some() {
            let mut batch = Vec::new();
            let mut total = 0;
            while let Some(run) = runs.next_if(|_| total < PIECE_BYTES) {
                total += run.2;
                batch.push(run);
            }
            let bytes =
                self.gather(caller, source, batch.iter().map(|&(_, offset, length)| (offset, length)))?;
            let mut rest = &bytes[..];
            for (offset, _, length) in batch {
                let piece;
                (piece, rest) = rest.split_at(length as usize);
                match target {
                    Location::Program(start) => caller.write(start + offset, piece)?,
                    Location::Device(start) | Location::Shared(start) => {
                        self.allocations.expose_pointers_in(piece);
                        self.device.write(start + offset, piece)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Reports the races between a transfer and the work of other streams.
    fn check_for_races(
        &mut self,
        caller: &mut Caller,
        (target, to): (Location, Side),
        source: Option<(Location, Side)>,
        extent: Extent,
    ) -> Result {
        if !self.is_watching_streams() {
            return Ok(());
        }
        let mut found = Vec::new();
        for (to_offset, from_offset, bytes) in runs(to, source.map_or(to, |(_, from)| from), extent) {
            let range = |location, offset: u64| match location {
                Location::Program(_) => None,
                Location::Device(start) | Location::Shared(start) => {
                    Some(start + offset..start + offset + bytes)
                }
            };
            let transfer = StreamEvent::Transfer {
                stream: self.ordering.current,
                name: caller.function.clone(),
                read: source.and_then(|(source, _)| range(source, from_offset)),
                written: range(target, to_offset),
            };
            self.device.stream_event(transfer, &mut found);
            found.truncate(1);
        }
        self.report_findings(caller, None, found)
    }

    /// Reads runs, each of which is an offset and a length, and joins their bytes.
    fn gather(
        &mut self,
        caller: &mut Caller,
        from: Location,
        runs: impl Iterator<Item = (u64, u64)>,
    ) -> Result<Vec<u8>> {
        match from {
            Location::Program(start) => {
                caller.read_all(runs.map(|(offset, length)| (start + offset, length)).collect())
            }
            Location::Device(start) | Location::Shared(start) => {
                let mut bytes = Vec::new();
                for (offset, length) in runs {
                    let run = self.device.bytes_mut(start + offset..start + offset + length);
                    bytes.extend_from_slice(run.ok_or(CudaError::InvalidValue)?);
                }
                Ok(bytes)
            }
        }
    }

    pub fn fill(&mut self, caller: &mut Caller, &Fill { to, extent, pattern }: &Fill) -> Result {
        if extent.is_empty() {
            return Ok(());
        }
        let target = self.locate(Side { must_be_device: true, ..to }, extent, "destination")?;
        self.check_for_races(caller, (target, to), None, extent)?;
        for (offset, _, bytes) in runs(to, to, extent) {
            match target {
                Location::Program(start) => {
                    let repeated = pattern.to_le_bytes().into_iter().cycle();
                    caller.write(start + offset, Vec::from_iter(repeated.take(bytes as usize)))?;
                }
                Location::Device(start) | Location::Shared(start) => {
                    self.execute(Command::Fill { to: start + offset, bytes, pattern, poison: false })?;
                }
            }
        }
        Ok(())
    }

    /// Brings the device's copies of registered memory up to date, before a launch.
    pub fn copy_registered_in(&mut self, caller: &mut Caller) -> Result<Vec<RegisteredCopy>> {
        let mut copies = Vec::new();
        for (addresses, start) in self.allocations.exposed() {
            let bytes = addresses.end - addresses.start;
            let before = caller.read(addresses.start, bytes)?.0;
            self.device.write(start, &before)?;
            self.device.set_host_addresses(start, addresses.clone());
            copies.push(RegisteredCopy {
                address: addresses.start,
                device_addresses: start..start + bytes,
                before,
            });
        }
        Ok(copies)
    }

    /// Gives the program what a launch has changed in registered memory.
    pub fn copy_registered_out(&mut self, caller: &mut Caller, copies: Vec<RegisteredCopy>) -> Result {
        for RegisteredCopy { address, device_addresses, before } in copies {
            let after = self.device.bytes_mut(device_addresses).ok_or(CudaError::InvalidValue)?;
            let blocks = before.chunks(COMPARED_BYTES).zip(after.chunks(COMPARED_BYTES));
            for (address, (before, after)) in (address..).step_by(COMPARED_BYTES).zip(blocks) {
                if before != after {
                    caller.write(address, after)?;
                }
            }
        }
        Ok(())
    }
}
