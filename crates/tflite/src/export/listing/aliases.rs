//! Keeps LiteRT from overwriting a tensor that is still to be read.
//!
//! There a reshape shares its operand's memory, and some operators write over an operand that has
//! no other reader. LiteRT counts the readers of that operand, and of the tensor that first had the
//! memory, but not those of the tensors between the two.

use super::{Listing, Step};
use crate::export::operator::operator;
use crate::schema::Code;

/// Whether LiteRT may give the result the memory of one of its operands, and change it.
fn overwrites(step: &Step) -> bool {
    matches!(step.operator.code, Code::ADD | Code::SUB | Code::MUL | Code::DIV | Code::SOFTMAX)
}

impl Listing {
    /// Has each step that would spoil a tensor work on a copy.
    pub fn with_safe_aliases(mut self) -> Listing {
        let count = self.tensors.len();
        let (mut readers, mut makers) = (vec![0usize; count], vec![None; count]);
        // The tensor that each is a reshape of, and for each of those the reads that remain.
        let (mut sources, mut pending) = (Vec::from_iter(0..count), vec![0usize; count]);
        for (index, step) in self.steps.iter().enumerate() {
            makers[step.output] = Some(index);
            step.inputs.iter().for_each(|&input| readers[input] += 1);
            // The reshape of an input or a constant is a copy.
            match step.operator.code == Code::RESHAPE && makers[step.inputs[0]].is_some() {
                true => sources[step.output] = sources[step.inputs[0]],
                false => step.inputs.iter().for_each(|&input| pending[sources[input]] += 1),
            }
        }
        for &output in &self.outputs {
            readers[output] += 1;
            pending[sources[output]] += 1;
        }
        let is_guarded = Vec::from_iter(sources.iter().map(|&source| {
            readers[source] > 1 && makers[source].is_none_or(|own| !overwrites(&self.steps[own]))
        }));

        for mut step in std::mem::take(&mut self.steps) {
            let (read, may_overwrite) =
                (step.inputs.clone(), overwrites(&step) && !self.outputs.contains(&step.output));
            for input in step.inputs.iter_mut().filter(|_| may_overwrite) {
                if readers[*input] == 1 && pending[sources[*input]] > 1 && !is_guarded[*input] {
                    let ty = self.tensors[*input].ty.clone();
                    *input = self.step(operator(Code::CAST), vec![*input], ty);
                }
            }
            if sources[step.output] == step.output {
                read.into_iter().for_each(|input| pending[sources[input]] -= 1);
            }
            self.steps.push(step);
        }
        self
    }
}
