//! `cumsum` and `filter`, whose elements depend on all those before them and so are worked out ahead.

use rayon::prelude::*;

use super::column::Column;
use super::formula::{Node, Table};
use super::machine::{Estimate, Machine, Sweep};
use super::operators::Binary;
use super::reduce::WAVE;
use super::rounding::Sizes;
use crate::diagnostic::Diagnostic;
use crate::tensor::Number::{self, Float, Int};

impl Machine<'_> {
    /// All of a table's values, and how many they are.
    pub fn tabulate(&self, table: &Table) -> Result<(Estimate, u64), Diagnostic> {
        let (mut values, mut errors, mut length) = (Column::Ints(Vec::new()), Vec::new(), 0);
        let mut append = |value, error| {
            values.push(value);
            errors.extend(self.roundoff.map(|_| error));
            length += 1;
        };
        match &table.keep {
            Some(keep) => self.filter(keep, table, &mut append)?,
            None => self.running_sum(table, &mut append)?,
        }
        Ok((Estimate { values, errors: self.roundoff.map(|_| errors) }, length))
    }

    fn running_sum(&self, table: &Table, append: &mut impl FnMut(Number, f64)) -> Result<(), Diagnostic> {
        let (mut total, mut sizes, mut terms) = (Int(0), Sizes::default(), 0);
        self.in_order(&table.value, &table.shape, |term, error| {
            total = Binary::Add.apply(total, term).map_err(|problem| *problem)?;
            terms += 1;
            sizes.squares += term.as_f64().powi(2);
            sizes.peak = sizes.peak.max(total.as_f64().abs());
            sizes.inherited += error;
            append(total, self.roundoff.map_or(0.0, |roundoff| sizes.error(Binary::Add, terms, roundoff)));
            Ok(())
        })
    }

    fn filter(
        &self,
        keep: &Node,
        table: &Table,
        append: &mut impl FnMut(Number, f64),
    ) -> Result<(), Diagnostic> {
        let mut kept = Vec::new();
        self.in_order(keep, &table.shape, |truth, _| {
            kept.push(truth.as_f64() != 0.0);
            Ok(())
        })?;
        let guarded = Node::If(Box::new([keep.clone(), table.value.clone(), Node::Constant(Int(0))]));
        let (mut truths, mut zero) = (kept.iter(), Int(0));
        self.in_order(&guarded, &table.shape, |value, error| {
            if truths.next() == Some(&true) {
                append(value, error);
                zero = if matches!(value, Float(_)) { Float(0.0) } else { Int(0) };
            }
            Ok(())
        })?;
        kept.iter().filter(|kept| !**kept).for_each(|_| append(zero, 0.0));
        Ok(())
    }

    /// Evaluates in parallel, and hands over each value and its error in order.
    fn in_order(
        &self,
        node: &Node,
        shape: &[u64],
        mut visit: impl FnMut(Number, f64) -> Result<(), Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let sweep = Sweep::new(node, shape);
        let chunks: Vec<_> = sweep.chunks(0..sweep.len).collect();
        let (first, rest) = chunks.split_at(chunks.len().min(1));
        for wave in [first].into_iter().chain(rest.chunks(WAVE)) {
            let estimates: Vec<_> = wave.par_iter().map(|chunk| self.run(&sweep, chunk.clone())).collect();
            for (chunk, estimate) in wave.iter().zip(estimates) {
                let Estimate { values, errors } = estimate?;
                (0..chunk.len()).try_for_each(|lane| {
                    visit(values.get(lane), errors.as_ref().map_or(0.0, |errors| errors[lane]))
                })?;
            }
        }
        Ok(())
    }
}
