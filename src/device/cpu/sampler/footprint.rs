//! Combines the neighbours on each axis into the texels that a fetch reads, and their weights.

use super::{FULL_WEIGHT, Neighbours, WEIGHT_BITS};

/// One texel of a fetch.
pub struct Tap {
    /// This is `None` in the border.
    pub index: Option<[u64; 3]>,
    pub weight: u32,
    /// Which of a volume's two neighbouring slices it is in.
    pub slice: usize,
}

/// Lists the texels that a fetch blends. One whose weight only rounds to 0 is among them, since a NaN there still shows.
///
/// The whole weight is split along z, then x, then y, and each split is rounded.
pub fn footprint([x, y, z]: [Neighbours; 3]) -> impl Iterator<Item = Tap> {
    let part = |whole: u32, share: u32| (whole * share + FULL_WEIGHT / 2) >> WEIGHT_BITS;
    let sides = |neighbours: Neighbours| 0..if neighbours.weight == 0 { 1 } else { 2 };
    sides(z).flat_map(move |k| {
        let of_slice = [FULL_WEIGHT - z.weight, z.weight][k];
        let right = part(of_slice, x.weight);
        let left = of_slice - right;
        // A tie goes to the corners on the diagonal.
        let (first, last) = (part(left, FULL_WEIGHT - y.weight), part(right, y.weight));
        let weights = [[first, right - last], [left - first, last]];
        sides(y).flat_map(move |j| {
            sides(x).map(move |i| Tap {
                index: corner([x, y, z], [i, j, k]),
                weight: weights[j][i],
                slice: k,
            })
        })
    })
}

/// Lists the four texels that `tld4` gathers, in the order of its results.
pub fn gathered(neighbours: [Neighbours; 3]) -> [Option<[u64; 3]>; 4] {
    [[0, 1, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0]].map(|sides| corner(neighbours, sides))
}

fn corner([x, y, z]: [Neighbours; 3], [i, j, k]: [usize; 3]) -> Option<[u64; 3]> {
    Some([x.indices[i]?, y.indices[j]?, z.indices[k]?])
}
