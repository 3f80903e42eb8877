//! Defines a tiling, and its name, such as `tile_128x256_cast2x1` or `swap_16x64_split4_parts2`.

use std::fmt;

/// How a product is divided among blocks. Pairs are along the rows of `out`, and then along its columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    pub is_swapped: bool,
    /// The part of `out` that one block computes at once.
    pub tile: [u64; 2],
    /// The tiles of a cluster, whose blocks share their operands by multicast.
    pub cast: [u64; 2],
    /// The blocks of a cluster that divide one tile's k among them.
    pub split: u64,
    /// The clusters that divide one tile's k among them. A second kernel adds up their sums.
    pub parts: u64,
    /// Warps copy A into shared memory, so it needs no packing even if its rows are not aligned.
    pub gathers: bool,
    /// Shared memory holds a whole tile of `out` while it is stored, at the cost of a stage or so.
    pub is_buffered: bool,
}

impl Tiling {
    /// Reads a name exactly as `Display` writes it. Whether the numbers make a kernel is for `Kernel::new` to say.
    pub fn parse(name: &str) -> Option<Self> {
        let number = |text: &str| text.parse::<u16>().ok().map(u64::from);
        let pair = |text: &str| {
            let (first, second) = text.split_once('x')?;
            Some([number(first)?, number(second)?])
        };
        let option = |prefix| name.split('_').find_map(|word| word.strip_prefix(prefix));
        let tiling = Self {
            is_swapped: name.starts_with("swap"),
            tile: pair(name.split('_').nth(1)?)?,
            cast: option("cast").map_or(Some([1, 1]), pair)?,
            split: option("split").map_or(Some(1), number)?,
            parts: option("parts").map_or(Some(1), number)?,
            gathers: option("gather").is_some(),
            is_buffered: option("buffered").is_some(),
        };
        (tiling.to_string() == name).then_some(tiling)
    }

    /// Turns a pair for the rows and columns of `out` into one for A and B, or back.
    pub fn orient<T>(self, [first, second]: [T; 2]) -> [T; 2] {
        if self.is_swapped { [second, first] } else { [first, second] }
    }

    /// Returns the number of blocks among which one tile's k is divided.
    pub fn pieces(self) -> u64 {
        self.split * self.parts
    }

    /// Returns the blocks in a cluster.
    pub fn cluster(self) -> u64 {
        self.cast[0] * self.cast[1] * self.split
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}x{}", if self.is_swapped { "swap" } else { "tile" }, self.tile[0], self.tile[1])?;
        if self.cast != [1, 1] {
            write!(f, "_cast{}x{}", self.cast[0], self.cast[1])?;
        }
        if self.split != 1 {
            write!(f, "_split{}", self.split)?;
        }
        if self.parts != 1 {
            write!(f, "_parts{}", self.parts)?;
        }
        if self.gathers {
            f.write_str("_gather")?;
        }
        if self.is_buffered {
            f.write_str("_buffered")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tiling_has_exactly_one_name() {
        let tiling = Tiling {
            is_swapped: true,
            tile: [16, 64],
            cast: [1, 1],
            split: 4,
            parts: 2,
            gathers: false,
            is_buffered: false,
        };
        assert_eq!(Tiling::parse("swap_16x64_split4_parts2"), Some(tiling));
        assert_eq!(Tiling::parse("tile_128x256_cast2x1").unwrap().cast, [2, 1]);
        for name in
            ["wgmma_128x64", "tile", "tile_64", "tile_64x64_split1", "tile_064x64", "tile_64x64_", "split_k"]
        {
            assert_eq!(Tiling::parse(name), None, "{name}");
        }
    }
}
