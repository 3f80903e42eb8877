//! Reads a tiled `CUtensorMap` from its bytes.
//!
//! NVIDIA calls the bytes opaque, but its open libraries write them, and some programs make maps without the driver's
//! help. What is read here becomes a `tensor_map` only once the driver has encoded it back to the same bytes.

use crate::bytes::read_uint;
use crate::plan::{self, Packing};
use crate::tensor::DType;

/// A map that a program made, whose `buffer` is a device address.
pub type TensorMap = plan::TensorMap<u64>;

pub const BYTES: usize = plan::TensorMap::BYTES;
pub const INTERLEAVES: Sizes = Sizes { smallest: 16 };
pub const L2_PROMOTIONS: Sizes = Sizes { smallest: 64 };

/// The element type and the driver's number for it, by the number in the bytes. 8 flushes subnormal numbers, which a
/// workspace cannot ask for.
const TYPES: [(u64, DType, u64); 10] = [
    (0, DType::U8, 0),
    (1, DType::U16, 1),
    (2, DType::U32, 2),
    (3, DType::I32, 3),
    (4, DType::U64, 4),
    (5, DType::I64, 5),
    (6, DType::F16, 6),
    (7, DType::F32, 7),
    (9, DType::F64, 8),
    (10, DType::Bf16, 9),
];
const DRIVER_TF32: u64 = 11;
/// The driver's numbers for the packed types.
const PACKED_TYPES: [(u64, Packing); 3] =
    [(13, Packing::Four), (14, Packing::FourPadded), (15, Packing::SixPadded)];
/// The driver's numbers for the swizzles that a workspace can ask for, each with its bytes and those of its atom.
const SWIZZLES: [(u32, (u32, u32)); 6] =
    [(0, (0, 16)), (1, (32, 16)), (2, (64, 16)), (3, (128, 16)), (4, (128, 32)), (6, (128, 64))];
const FLAGS_OFFSET: usize = 8;
/// These flags do not change what is copied. They are the version, and one that CUTLASS clears for small tensors.
const IGNORED_FLAGS: u64 = 0b1110 | 1 << 21;

/// The sizes in bytes that an option can have. The driver numbers them from 1, each twice the one before, and 0 is none.
#[derive(Clone, Copy)]
pub struct Sizes {
    smallest: u32,
}

impl Sizes {
    pub fn bytes(self, number: u32) -> u32 {
        number.checked_sub(1).map_or(0, |doublings| self.smallest << doublings)
    }

    pub fn number(self, bytes: u32) -> u32 {
        (bytes / self.smallest).checked_ilog2().map_or(0, |doublings| doublings + 1)
    }
}

impl TensorMap {
    /// Reads the map that `bytes` would be, if they are one of whole elements with one of the usual swizzles.
    pub fn decode(bytes: &[u8; BYTES]) -> Option<Self> {
        let stored_type = read_uint(bytes, FLAGS_OFFSET, 4)? >> 7 & 0xf;
        Self::decode_as(bytes, TYPES.iter().find(|(stored, ..)| *stored == stored_type)?.1)
    }

    /// Lists the maps that `bytes` may be, the likeliest first. How packed types and the swizzle's atom are stored is not
    /// public, so each is a candidate, and the driver decides.
    pub fn candidates(bytes: &[u8; BYTES]) -> Vec<Self> {
        let packed = PACKED_TYPES.iter().filter_map(|&(_, packing)| {
            Some(Self { packing: Some(packing), tf32: false, ..Self::decode_as(bytes, DType::U8)? })
        });
        let mut candidates = Vec::new();
        for map in Self::decode(bytes).into_iter().chain(packed) {
            let with_atoms = [32, 64].map(|swizzle_atom| Self { swizzle: 128, swizzle_atom, ..map.clone() });
            candidates.push(map);
            candidates.extend(with_atoms);
        }
        candidates
    }

    fn decode_as(bytes: &[u8; BYTES], dtype: DType) -> Option<Self> {
        let word = |offset: usize| read_uint(bytes, offset, 4).unwrap_or_default();
        let flags = |shift: u32, bits: u32| word(FLAGS_OFFSET) as u32 >> shift & ((1 << bits) - 1);
        let rank = flags(4, 3) as usize + 1;
        let is_im2col = flags(0, 1) == 1;
        if is_im2col || rank > 5 {
            return None;
        }
        let stride = |axis: usize| (word(12 + 4 * axis) | (word(28) >> (4 * axis) & 0xf) << 32) << 4;
        let (swizzle, swizzle_atom) = swizzle_of(flags(13, 2))?;
        Some(Self {
            buffer: read_uint(bytes, 0, 8)?,
            dtype,
            tf32: flags(16, 1) == 1,
            dims: (0..rank).map(|axis| word(32 + 4 * axis) + 1).collect(),
            strides: (0..rank - 1).map(stride).collect(),
            box_dims: bytes[55..][..rank].iter().map(|&size| u32::from(size) + 1).collect(),
            element_strides: (0..rank).map(|axis| (word(52) >> (3 * axis) & 7) as u32 + 1).collect(),
            interleave: INTERLEAVES.bytes(flags(11, 2)),
            swizzle,
            swizzle_atom,
            l2_promotion: L2_PROMOTIONS.bytes(flags(17, 2)),
            nan_fill: flags(15, 1) == 1,
            packing: None,
            im2col: None,
        })
    }

    /// Reads the *short* map that these bytes start with, if they seem to. cuBLAS and cuDNN write only the 64 bytes that the
    /// hardware reads, and a workspace has no such argument. So this only tells about the tensor.
    pub fn decode_short(bytes: &[u8]) -> Option<Self> {
        const VERSION: u8 = 1;
        let mut padded = [0; BYTES];
        padded[..BYTES / 2].copy_from_slice(bytes.get(..BYTES / 2)?);
        let map = Self::decode(&padded).filter(|_| padded[FLAGS_OFFSET] >> 1 & 7 == VERSION)?;
        let has_whole_rows = (u64::from(map.box_dims[0]) * map.dtype.size()).is_multiple_of(16);
        (has_whole_rows && map.dims.len() > 1).then_some(map)
    }

    /// Returns the `CUtensorMapDataType`.
    pub fn driver_type(&self) -> u64 {
        let plain = TYPES.iter().find(|(_, dtype, _)| *dtype == self.dtype).map_or(0, |(.., number)| *number);
        let packed = PACKED_TYPES.iter().find(|(_, packing)| Some(*packing) == self.packing);
        packed.map_or(if self.tf32 { DRIVER_TF32 } else { plain }, |(number, _)| *number)
    }

    /// Returns the `CUtensorMapSwizzle`.
    pub fn driver_swizzle(&self) -> u32 {
        let found = SWIZZLES.iter().find(|(_, sizes)| *sizes == (self.swizzle, self.swizzle_atom));
        found.map_or(0, |(number, _)| *number)
    }

    /// Returns the bytes along the innermost axis.
    pub fn row_bytes(&self) -> u64 {
        self.dims[0] * self.packing.map_or(8 * self.dtype.size(), Packing::bits) / 8
    }

    /// Returns the bytes from the map's address to the end of its last element.
    pub fn span(&self) -> u64 {
        let outer = self.dims[1..]
            .iter()
            .zip(&self.strides)
            .map(|(length, stride)| (length - 1).saturating_mul(*stride));
        outer.fold(self.row_bytes(), u64::saturating_add)
    }
}

/// Returns the type that has this `CUtensorMapDataType`, whether it is tf32, and its packing.
pub fn element_of(driver_type: u64) -> Option<(DType, bool, Option<Packing>)> {
    if let Some(&(_, packing)) = PACKED_TYPES.iter().find(|(number, _)| *number == driver_type) {
        return Some((DType::U8, false, Some(packing)));
    }
    let plain =
        TYPES.iter().find(|(.., number)| *number == driver_type).map(|(_, dtype, _)| (*dtype, false, None));
    plain.or((driver_type == DRIVER_TF32).then_some((DType::F32, true, None)))
}

/// Returns the bytes of this `CUtensorMapSwizzle` and of its atom, or `None` if a workspace cannot ask for it.
pub fn swizzle_of(driver_swizzle: u32) -> Option<(u32, u32)> {
    SWIZZLES.iter().find(|(number, _)| *number == driver_swizzle).map(|(_, sizes)| *sizes)
}

/// Returns whether two encoded maps make the same copies.
pub fn are_equivalent(first: &[u8], second: &[u8]) -> bool {
    let flags = |bytes| read_uint(bytes, FLAGS_OFFSET, 4).map(|flags| flags & !IGNORED_FLAGS);
    first[..FLAGS_OFFSET] == second[..FLAGS_OFFSET]
        && flags(first) == flags(second)
        && first[FLAGS_OFFSET + 4..] == second[FLAGS_OFFSET + 4..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u32]) -> [u8; BYTES] {
        let mut bytes = [0; BYTES];
        bytes[..4 * words.len()].copy_from_slice(bytemuck::cast_slice(words));
        bytes
    }

    #[test]
    fn packed_types_and_swizzles_have_the_drivers_numbers() {
        use cudarc::driver::sys::{CUtensorMapDataType as Type, CUtensorMapSwizzle as Swizzle};
        let packed = [
            Type::CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B,
            Type::CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B,
            Type::CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B,
        ];
        assert_eq!(PACKED_TYPES.map(|(number, _)| number), packed.map(|it| it as u64));
        assert_eq!(swizzle_of(Swizzle::CU_TENSOR_MAP_SWIZZLE_64B as u32), Some((64, 16)));
        assert_eq!(swizzle_of(Swizzle::CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B as u32), Some((128, 32)));
        assert_eq!(swizzle_of(Swizzle::CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B as u32), Some((128, 64)));
    }

    #[test]
    fn sizes_have_the_drivers_numbers() {
        use cudarc::driver::sys::{CUtensorMapInterleave as Interleave, CUtensorMapL2promotion as Promotion};
        for (sizes, bytes, number) in [
            (INTERLEAVES, 0, Interleave::CU_TENSOR_MAP_INTERLEAVE_NONE as u32),
            (INTERLEAVES, 32, Interleave::CU_TENSOR_MAP_INTERLEAVE_32B as u32),
            (L2_PROMOTIONS, 64, Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_64B as u32),
            (L2_PROMOTIONS, 256, Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B as u32),
        ] {
            assert_eq!((sizes.number(bytes), sizes.bytes(number)), (number, bytes));
        }
    }

    /// Driver 580 encoded the first of these, and cuDNN 9 the second.
    #[test]
    fn maps_from_real_programs_are_read() {
        let whole = bytes(&[
            0x1a80_0c00,
            0x7f1d,
            0x4_0390,
            16,
            0,
            0,
            0,
            0,
            63,
            15,
            0,
            0,
            0,
            0x1f00_0000,
            7,
            0,
            1024,
            0,
            16,
        ]);
        let map = TensorMap::decode(&whole).unwrap();
        assert_eq!(
            (map.buffer, map.dtype, map.l2_promotion, map.span()),
            (0x7f1d_1a80_0c00, DType::F32, 128, 4096)
        );
        assert_eq!((map.dims, map.strides, map.box_dims), (vec![64, 16], vec![256], vec![32, 8]));
        assert_eq!(TensorMap::decode_short(&whole), None);

        let short = bytes(&[0, 0x7f1d, 24754, 8, 2048, 8192, 0, 0, 63, 255, 3, 1, 0, 0x3f00_0e00, 127]);
        let map = TensorMap::decode_short(&short[..64]).unwrap();
        assert_eq!((map.dims, map.box_dims, map.swizzle), (vec![64, 256, 4, 2], vec![64, 128, 1, 1], 128));
    }
}
