//! A bit for each element of a buffer, searched a word at a time.

use std::ops::Range;

/// Elements past its end are unmarked.
#[derive(Default)]
pub struct Marks(pub Vec<u32>);

impl Marks {
    pub fn get(&self, index: u64) -> bool {
        self.0.get((index / 32) as usize).is_some_and(|word| word >> (index % 32) & 1 == 1)
    }

    /// The first marked of `count` elements that lie `stride` apart.
    pub fn first_of(&self, start: u64, count: u64, stride: u64) -> Option<u64> {
        match stride {
            1 => self.within(start..start + count).next(),
            _ => (0..count).map(|step| start + step * stride).find(|&index| self.get(index)),
        }
    }

    /// The nearest at or beyond `from`, wrapping round.
    pub fn next(&self, from: u64, backward: bool) -> Option<u64> {
        let all = || self.within(0..u64::MAX);
        if backward {
            self.within(0..from.saturating_add(1)).next_back().or_else(|| all().next_back())
        } else {
            self.within(from..u64::MAX).next().or_else(|| all().next())
        }
    }

    fn within(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = u64> {
        let words = range.start / 32..range.end.div_ceil(32).min(self.0.len() as u64);
        let busy = words.filter(|&word| self.0[word as usize] != 0);
        busy.flat_map(|word| word * 32..word * 32 + 32)
            .filter(move |index| range.contains(index) && self.get(*index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_cross_words_and_wrap() {
        let marks = Marks(vec![1 << 5, 0, 1 << 6]);
        assert_eq!([0, 5, 6, 71].map(|from| marks.next(from, false)), [5, 5, 70, 5].map(Some));
        assert_eq!([4, 5, 69, 900].map(|from| marks.next(from, true)), [70, 5, 5, 70].map(Some));
        assert_eq!(marks.first_of(6, 64, 1), None);
        assert_eq!(marks.first_of(0, 20, 10), Some(70));
        assert_eq!(Marks::default().next(0, true), None);
    }
}
