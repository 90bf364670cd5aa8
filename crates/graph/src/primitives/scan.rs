//! The loop over sequences, and its derivative.

use seafan_tensor::Tensor;

use super::control::OpenBody;
use super::{Control, Flow};
use crate::{Backward, Check, Dim, Error, Graph, Result, Type, Value, Var};

/// The next carried values, and one element of each output.
type Step<'g> = (Vec<Var<'g>>, Vec<Var<'g>>);

impl Graph {
    /// Walks along the first axis of `sequences`. Each round, `step` takes the carried values and
    /// one element of each sequence, and gives the next carried values and some outputs. Returns
    /// the last carried values, and each output stacked along a new first axis.
    ///
    /// The body is compiled once, and what doesn't change between rounds is computed before them.
    /// To repeat a step `n` times, walk along `g.arange(n)`.
    #[track_caller]
    pub fn scan<'g>(
        &'g self,
        first: &[Var<'g>],
        sequences: &[Var<'g>],
        step: impl FnOnce(&[Var<'g>], &[Var<'g>]) -> Step<'g>,
    ) -> Step<'g> {
        self.scan_in(false, first, sequences, step)
    }

    /// [`Graph::scan`] from the last element to the first. Outputs keep their elements' places.
    #[track_caller]
    pub fn scan_reversed<'g>(
        &'g self,
        first: &[Var<'g>],
        sequences: &[Var<'g>],
        step: impl FnOnce(&[Var<'g>], &[Var<'g>]) -> Step<'g>,
    ) -> Step<'g> {
        self.scan_in(true, first, sequences, step)
    }

    #[track_caller]
    fn scan_in<'g>(
        &'g self,
        reverse: bool,
        first: &[Var<'g>],
        sequences: &[Var<'g>],
        step: impl FnOnce(&[Var<'g>], &[Var<'g>]) -> Step<'g>,
    ) -> Step<'g> {
        let (carried, given) = (first.len(), [first, sequences].concat());
        let length = sequences
            .first()
            .and_then(|sequence| sequence.shape().first().cloned())
            .unwrap_or(0.into());
        let flow = Flow::Scan { carried, length: length.clone(), reverse };
        let mut types = Vec::new();
        // A hidden last sequence numbers the rounds, so that random draws differ among them.
        let rounds = self.try_call("scan", &given, || {
            ensure!(
                !sequences.is_empty(),
                "it needs a sequence to walk along, such as `arange(n)`"
            );
            let rounds = self.arange(length);
            types = Control::parameter_types(
                &flow,
                &given.iter().chain([&rounds]).map(|var| var.ty()).collect::<Vec<_>>(),
            )?;
            Ok(rounds)
        });
        if rounds.check().is_err() {
            let (_, outputs) = step(&vec![rounds; carried], &vec![rounds; sequences.len()]);
            return (vec![rounds; carried], vec![rounds; outputs.len()]);
        }

        let (mut returned, mut outputs) = (0, 0);
        let body = OpenBody::build(self, &types, |all| {
            let (next, elements) = self
                .iterating(all[given.len()], || step(&all[..carried], &all[carried..given.len()]));
            (returned, outputs) = (next.len(), elements.len());
            // The carried values of every round go out too. Devices drop them unless a gradient
            // reads them.
            [&next, &elements, &all[..carried]].concat()
        });
        let rounds = self.try_call("scan", &given, || {
            ensure!(
                returned == carried,
                "its step must return {carried} carried values, not {returned}"
            );
            Ok(rounds)
        });
        let mut last =
            self.control(flow, &[&given[..], &[rounds]].concat(), &[body]).take(carried + outputs);
        let stacked = last.split_off(carried);
        (last, stacked)
    }
}

pub(super) fn interpret(
    own: &[Tensor],
    carried: usize,
    length: &Dim,
    reverse: bool,
    results: &[Type],
    body: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let zeros = |ty: &Type| {
        Ok(Tensor::zeros(ty.dtype, ty.sizes().map_err(|problem| Error::Invalid(problem.0))?)?)
    };
    let mut stacked = results[carried..].iter().map(zeros).collect::<Result<Vec<_>>>()?;
    let (mut values, length) = (own[..carried].to_vec(), length.size().unwrap_or(0));
    for round in 0..length {
        let place = if reverse { length - 1 - round } else { round };
        for sequence in &own[carried..] {
            values.push(sequence.rows(&[place])?.reshape(&sequence.shape()[1..])?);
        }
        values = body(&values)?;
        for (output, element) in stacked.iter_mut().zip(values.split_off(carried)) {
            let bytes = element.bytes();
            output.bytes_mut()[place * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
        }
    }
    Ok([values, stacked].concat())
}

/// Walks the other way, differentiating the body at each round's carried values. It carries the
/// gradients of those, and the running sums of the captured values' gradients.
pub(super) fn backward<'g>(
    scan: &Control,
    carried: usize,
    reverse: bool,
    at: &Backward<'_, 'g>,
) -> Check<Vec<Option<Var<'g>>>> {
    let (g, body, (own, captured)) = (at.graph(), &scan.bodies[0], scan.split(at.operands));
    let history = |index: usize| {
        let output =
            body.outputs().iter().skip(carried).position(|&output| output == Value::new(index, 0));
        output.map(|output| at.results[carried + output])
    };
    let Some(histories) = (0..carried).map(history).collect::<Option<Vec<_>>>() else {
        refuse!("the loop doesn't keep its carried values")
    };

    // Each list holds places among the body's inputs, or among its outputs.
    let floats: Vec<usize> = (0..carried).filter(|&index| own[index].dtype().is_float()).collect();
    let stacked: Vec<usize> = (carried..own.len()).filter(|&index| at.wanted[index]).collect();
    let summed: Vec<usize> =
        (own.len()..at.operands.len()).filter(|&index| at.wanted[index]).collect();
    let seeded: Vec<usize> =
        (carried..at.results.len()).filter(|&index| at.gradients[index].is_some()).collect();
    let wanted: Vec<bool> =
        (0..at.operands.len()).map(|index| at.wanted[index] || floats.contains(&index)).collect();

    let zeros = summed.iter().map(|&index| at.operands[index].full_like(0));
    let first: Vec<_> = floats.iter().map(|&index| at.gradient(index)).chain(zeros).collect();
    let sequences = [
        &histories,
        &own[carried..],
        &seeded.iter().map(|&index| at.gradient(index)).collect::<Vec<_>>(),
    ]
    .concat();
    let (last, outputs) = g.scan_in(!reverse, &first, &sequences, |running, elements| {
        let (parameters, output_seeds) = elements.split_at(own.len());
        let mut seeds = vec![None; at.results.len()];
        floats
            .iter()
            .zip(running)
            .chain(seeded.iter().zip(output_seeds))
            .for_each(|(&index, &seed)| seeds[index] = Some(seed));
        let inputs = [parameters, captured].concat();
        let gradients =
            g.pullback_through(&inputs, &wanted, &seeds, |inputs| body.inline(g, inputs));
        let gradient =
            |&index: &usize| gradients[index].unwrap_or_else(|| inputs[index].full_like(0));
        let sums =
            summed.iter().zip(&running[floats.len()..]).map(|(index, &sum)| sum + gradient(index));
        (floats.iter().map(gradient).chain(sums).collect(), stacked.iter().map(gradient).collect())
    });

    let mut gradients = vec![None; at.operands.len()];
    for (&index, gradient) in
        [floats, summed, stacked].concat().iter().zip([last, outputs].concat())
    {
        gradients[index] = Some(gradient);
    }
    Ok(gradients)
}
