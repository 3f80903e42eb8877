//! What was captured, as plain data. Addresses are those that the program had.
//!
//! A *region* is a range of device memory that a launch could reach, with its bytes before and after.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::tensor_map::TensorMap;
use super::textures::texel_bytes;
use super::triton::TritonOrigin;
use crate::blob::Blob;
use crate::bytes::read_uint;
use crate::gpu::{Arch, Geometry};
use crate::kernel::names;
use crate::plan::Texture;
use crate::tensor::DType;

/// One launch, or several in a row, which become one workspace.
#[derive(Serialize, Deserialize)]
pub struct Capture {
    /// Which launch of its kernel the first one was, counted from 1.
    pub number: u64,
    pub launches: Vec<Launch>,
    pub origin: Origin,
}

/// The process that made a launch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Origin {
    pub working_directory: Option<PathBuf>,
    pub executable: Option<PathBuf>,
    /// The folder in which it has Triton keep kernels, if it names one.
    pub triton_cache: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub symbol: String,
    /// A cubin, a fatbin or PTX.
    pub image: Blob,
    pub arch: Arch,
    pub geometry: Geometry,
    pub params: Vec<Param>,
    /// No two overlap.
    pub regions: Vec<Region>,
    /// What the program's framework says of the tensors in those regions.
    pub tensors: Vec<KnownTensor>,
    pub triton: Option<TritonOrigin>,
}

#[derive(Serialize, Deserialize)]
pub struct Param {
    pub bytes: Vec<u8>,
    /// The offset of each device pointer, including the one that starts each tensor map.
    pub pointers: Vec<usize>,
    pub tensor_maps: Vec<(usize, TensorMap)>,
    /// The handle of each texture and surface has been replaced by a pointer to its texels.
    pub textures: Vec<(usize, Texture)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Region {
    pub addresses: Range<u64>,
    pub extent: Extent,
    pub before: Contents,
    /// This is `None` if the launch changed nothing.
    pub after: Option<Contents>,
    /// Each address at which a device pointer was stored before the launch, and that pointer.
    pub pointers: Vec<(u64, u64)>,
}

/// How a region's ends were found.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Extent {
    /// The framework allocated it for one tensor.
    Tensor,
    /// It is a `__device__` or `__constant__` variable with this symbol.
    Variable(String),
    /// The driver allocated it. The program may keep many arrays in it.
    Allocation,
    /// It is a part of an allocation that was too large to take whole.
    Window,
}

/// A region's bytes. Zeros at the end may be left out.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents(#[serde(with = "serde_bytes")] pub Vec<u8>);

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownTensor {
    /// The name of a variable that holds it.
    pub name: Option<String>,
    pub address: u64,
    pub dtype: DType,
    pub shape: Vec<u64>,
}

impl Origin {
    pub fn of_process(id: u64) -> Self {
        let link = |name: &str| std::fs::read_link(format!("/proc/{id}/{name}")).ok();
        Self { working_directory: link("cwd"), executable: link("exe"), triton_cache: None }
    }
}

impl Capture {
    /// Returns the name of the first kernel, without its template arguments and namespaces.
    pub fn name(&self) -> String {
        self.launches.first().map(|launch| base_name(&launch.symbol)).unwrap_or_default()
    }
}

/// Returns `step` for the symbol of `heat::step<64>(float*)`.
pub fn base_name(symbol: &str) -> String {
    let display = names::display(symbol);
    let last = names::split_outside_brackets(&display, "::").pop().unwrap_or_default();
    last.split('<').next().unwrap_or_default().trim().into()
}

impl Param {
    pub fn word(&self, offset: usize) -> u64 {
        read_uint(&self.bytes, offset, 8).unwrap_or_default()
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.pointers.iter().map(|&offset| self.word(offset))
    }

    /// Returns the address and the size of what each tensor map, texture and surface covers.
    pub fn spans(&self) -> impl Iterator<Item = (u64, u64)> {
        let textures =
            self.textures.iter().map(|(offset, texture)| (self.word(*offset), texel_bytes(texture)));
        self.tensor_maps.iter().map(|(_, map)| (map.buffer, map.span())).chain(textures)
    }

    pub fn texture_at(&self, offset: usize) -> Option<&Texture> {
        self.textures.iter().find(|(at, _)| *at == offset).map(|(_, texture)| texture)
    }
}

impl Extent {
    /// Returns the extent of two regions that overlap, taken together.
    pub fn joined(&self, other: &Self) -> Self {
        if *self == Self::Window || *other == Self::Window { Self::Window } else { Self::Allocation }
    }
}

impl Region {
    pub fn length(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }

    /// Returns the bytes that count towards the limit on a capture. The zeros that end a window do not.
    pub fn stored_bytes(&self) -> u64 {
        let stored = self.before.0.len().max(self.last_contents().0.len()) as u64;
        if self.extent == Extent::Window { stored } else { self.length() }
    }

    /// Returns the symbol of the variable that this is, if it is one.
    pub fn variable(&self) -> Option<&str> {
        if let Extent::Variable(symbol) = &self.extent { Some(symbol) } else { None }
    }

    pub fn last_contents(&self) -> &Contents {
        self.after.as_ref().unwrap_or(&self.before)
    }
}

impl Contents {
    /// Returns the bytes at these offsets.
    pub fn slice(&self, offsets: Range<u64>) -> Vec<u8> {
        let stored = |offset: u64| self.0.len().min(offset as usize);
        let part = &self.0[stored(offsets.start)..stored(offsets.end)];
        let mut bytes = vec![0; (offsets.end - offsets.start) as usize];
        bytes[..part.len()].copy_from_slice(part);
        bytes
    }
}

/// Bytes are compared this many at a time, which lets `memcmp` do nearly all the work.
const PAGE: usize = 4096;

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(PAGE).all(|page| page == &[0; PAGE][..page.len()])
}

/// Returns the offset just past the last byte that is not zero.
pub fn end_of_data(bytes: &[u8]) -> u64 {
    let Some((page, last)) = bytes.chunks(PAGE).enumerate().rfind(|(_, page)| !is_zero(page)) else {
        return 0;
    };
    (page * PAGE + last.iter().rposition(|byte| *byte != 0).unwrap_or_default() + 1) as u64
}

/// Returns the offset just past the last byte in which two slices of one length differ, or 0 if none does.
pub fn end_of_changes(before: &[u8], after: &[u8]) -> u64 {
    let mut pages = before.chunks(PAGE).zip(after.chunks(PAGE)).enumerate();
    let Some((page, (before, after))) = pages.rfind(|(_, (before, after))| before != after) else { return 0 };
    let last = before.iter().zip(after).rposition(|(before, after)| before != after).unwrap_or_default();
    (page * PAGE + last + 1) as u64
}
