//! Remembers the im2col tensor maps that a process has had the driver encode. The driver cannot be asked what a map
//! holds, and the layout of these is not public.

use std::collections::VecDeque;
use std::mem::offset_of;

use cudarc::cupti::sys::cuTensorMapEncodeIm2col_params as Params;
use parking_lot::Mutex;

use super::Result;
use super::cupti::DriverCall;
use super::tensor_map::{self, BYTES, TensorMap};
use super::thread::Thread;
use crate::bytes::little_endian;
use crate::plan::Im2col;

const MAX_REMEMBERED: usize = 4096;
/// A map starts with its tensor's address, which a program may replace.
const ADDRESS_BYTES: usize = 8;

/// Each map with its bytes after the address. The newest comes first.
#[derive(Default)]
pub struct Im2colMaps(Mutex<VecDeque<(Vec<u8>, TensorMap)>>);

impl Im2colMaps {
    /// Notes a call of `cuTensorMapEncodeIm2col` that has succeeded.
    pub fn record(&self, thread: &mut Thread, call: &DriverCall) -> Result<()> {
        let given = thread.read(call.params, size_of::<Params>())?;
        let number = |offset: usize| given.u32(offset);
        let encoded = thread.read(given.u64(offset_of!(Params, tensorMap)), BYTES)?.0;
        let rank = number(offset_of!(Params, tensorRank)) as usize;
        let element = tensor_map::element_of(number(offset_of!(Params, tensorDataType)).into());
        let swizzle = tensor_map::swizzle_of(number(offset_of!(Params, swizzle)));
        let (Some((dtype, tf32, packing)), Some((swizzle, swizzle_atom))) = (element, swizzle) else {
            return Ok(());
        };
        if self.find(&encoded).is_some() || rank < 3 {
            return Ok(());
        }
        let mut words = |offset, count: usize| thread.read(given.u64(offset), 8 * count).map(|it| it.words());
        let dims = words(offset_of!(Params, globalDim), rank)?;
        let strides = words(offset_of!(Params, globalStrides), rank - 1)?;
        let mut ints = |offset, count: usize| {
            thread.read(given.u64(offset), 4 * count).map(|it| bytemuck::pod_collect_to_vec::<u8, i32>(&it.0))
        };
        let im2col = Im2col {
            pixels: number(offset_of!(Params, pixelsPerColumn)),
            lower_corner: ints(offset_of!(Params, pixelBoxLowerCorner), rank - 2)?,
            upper_corner: ints(offset_of!(Params, pixelBoxUpperCorner), rank - 2)?,
        };
        let mut box_dims = vec![1; rank];
        box_dims[0] = number(offset_of!(Params, channelsPerPixel));
        let map = TensorMap {
            buffer: 0,
            dtype,
            tf32,
            dims,
            strides,
            box_dims,
            element_strides: bytemuck::cast_vec(ints(offset_of!(Params, elementStrides), rank)?),
            interleave: tensor_map::INTERLEAVES.bytes(number(offset_of!(Params, interleave))),
            swizzle,
            swizzle_atom,
            l2_promotion: tensor_map::L2_PROMOTIONS.bytes(number(offset_of!(Params, l2Promotion))),
            nan_fill: number(offset_of!(Params, oobFill)) == 1,
            packing,
            im2col: Some(im2col),
        };
        let mut known = self.0.lock();
        known.truncate(MAX_REMEMBERED - 1);
        known.push_front((without_address(&encoded), map));
        Ok(())
    }

    /// Returns the map that these bytes are, if the process has encoded one like it.
    pub fn find(&self, bytes: &[u8]) -> Option<TensorMap> {
        let (address, rest) = (little_endian(&bytes[..ADDRESS_BYTES]), without_address(bytes));
        let known = self.0.lock();
        let (_, map) = known.iter().find(|(encoded, _)| tensor_map::are_equivalent(encoded, &rest))?;
        Some(TensorMap { buffer: address, ..map.clone() })
    }
}

fn without_address(bytes: &[u8]) -> Vec<u8> {
    [&[0; ADDRESS_BYTES], &bytes[ADDRESS_BYTES..]].concat()
}
