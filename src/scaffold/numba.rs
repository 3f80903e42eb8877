//! Finds the arrays in a Numba kernel's name. Each of them is several of its parameters.

use crate::tensor::DType;

/// Two pointers of Numba's own, the length and the item size come before the data's address.
pub const ADDRESS: usize = 4;

#[derive(Debug, PartialEq)]
pub struct Array {
    pub first: usize,
    pub dtype: DType,
    pub rank: u32,
}

impl Array {
    /// After the address come a size and a stride for each axis.
    pub fn params(&self) -> usize {
        ADDRESS + 1 + 2 * self.rank as usize
    }
}

/// Empty unless the name accounts for the parameters. An array reads `5ArrayIfLi2E1C7mutable7alignedE`.
pub fn arrays(symbol: &str, params: usize) -> Vec<Array> {
    read(symbol, params).unwrap_or_default()
}

fn read(symbol: &str, params: usize) -> Option<Vec<Array>> {
    let (mut arrays, mut next) = (Vec::new(), 0);
    for part in symbol.split("5ArrayI").skip(1) {
        let (code, rest) = part.split_once("Li")?;
        let rank = rest.split_once('E')?.0.parse::<u8>().ok()?.into();
        let array = Array { first: next, dtype: dtype(code)?, rank };
        let scalars = rest.split_once("alignedE")?.1.replace("Dh", "h");
        scalars.chars().all(|code| code.is_ascii_lowercase()).then_some(())?;
        next += array.params() + scalars.len();
        arrays.push(array);
    }
    let leading = params.checked_sub(next)?;
    Some(arrays.into_iter().map(|array| Array { first: array.first + leading, ..array }).collect())
}

fn dtype(code: &str) -> Option<DType> {
    let codes = "d:f64 f:f32 Dh:f16 x:i64 l:i64 i:i32 s:i16 a:i8 y:u64 m:u64 j:u32 t:u16 h:u8 b:bool";
    DType::parse(codes.split(' ').find_map(|pair| pair.strip_prefix(code)?.strip_prefix(':'))?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_before_between_and_after_arrays_are_counted() {
        let symbol =
            "_ZN8__main__1kB2v1Ef5ArrayIDhLi1E1C7mutable7alignedExi5ArrayIdLi2E1A8readonly7alignedEd";
        let expected =
            [Array { first: 1, dtype: DType::F16, rank: 1 }, Array { first: 10, dtype: DType::F64, rank: 2 }];
        assert_eq!(arrays(symbol, 20), expected);
        assert_eq!(arrays(symbol, 18), []);
    }
}
