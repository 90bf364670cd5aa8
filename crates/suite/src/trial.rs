//! One seeded random program, run for a few steps on a device and on the interpreter.

use std::ops::Range;

use fastrand::Rng;
use seafan_graph::primitives::Span;
use seafan_graph::{
    Bindings, Device, Dim, Graph, Interpreter, Program, ProgramBuilder, Shape, State, Updates, Var,
};
use seafan_tensor::{DType, Tensor};

use crate::compare::Tolerance;
use crate::values::Values;
use crate::{Outcome, caught};

/// The variable that replaces each case's own range of seeds.
const SEEDS_VARIABLE: &str = "SEAFAN_SEEDS";

/// The name of the one size that changes from step to step.
const NAMED: &str = "n";
const GREATEST_NAMED: usize = 5;

/// Runs `count` trials. `build` makes each one's program, and says how near its results must be.
pub(crate) fn trials(
    device: &dyn Device,
    count: u64,
    build: impl Fn(&mut Trial<'_>) -> Tolerance,
) -> Outcome {
    for seed in seeds(count)? {
        let g = Graph::new();
        let (leaves, outputs, updates) = Default::default();
        let rng = Rng::with_seed(seed);
        let mut trial = Trial { g: &g, rng, seed, steps: 2, leaves, outputs, updates };
        let attempt = || {
            let tolerance = build(&mut trial);
            trial.compare(device, tolerance)
        };
        caught(attempt).map_err(|failure| {
            let listing = trial.declare().function().map(|function| function.to_string());
            let repeat = format!("Repeat it with {SEEDS_VARIABLE}={seed}..{}", seed + 1);
            format!("\n{}{failure}\n{repeat}", listing.unwrap_or_default())
        })?;
    }
    Ok(())
}

fn seeds(count: u64) -> Result<Range<u64>, String> {
    let Ok(text) = std::env::var(SEEDS_VARIABLE) else { return Ok(0..count) };
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    // An empty range would pass every case.
    let range = range.filter(|range: &Range<u64>| !range.is_empty());
    range.ok_or_else(|| format!("{SEEDS_VARIABLE} must be a range such as 0..100, not `{text}`"))
}

/// A program under construction.
pub(crate) struct Trial<'g> {
    pub g: &'g Graph,
    pub rng: Rng,
    /// Counts the trials, so that a case can take its variants in turn.
    seed: u64,
    pub steps: usize,
    pub leaves: Vec<Leaf<'g>>,
    pub outputs: Vec<Var<'g>>,
    updates: Updates<'g>,
}

/// A tensor that the program reads.
#[derive(Clone)]
pub(crate) struct Leaf<'g> {
    pub var: Var<'g>,
    pub values: Values,
    pub source: Source,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Source {
    Input,
    State(State),
    Constant,
}

/// What happens in one step: some states are set from outside, and then the program runs.
struct Step {
    set: Vec<(State, Tensor)>,
    inputs: Vec<Tensor>,
}

/// The outputs of a step, or its error, and all the state after it.
type Record = (Result<Vec<Tensor>, String>, Vec<Tensor>);

impl<'g> Trial<'g> {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// The next choice in turn, so that enough trials meet each.
    pub fn in_turn<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.seed as usize % choices.len()].clone()
    }

    pub fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    pub fn float(&mut self) -> DType {
        use DType::*;
        self.pick(&[F32, F32, F32, F32, F64, F64, F16, BF16])
    }

    /// Any element type, and half the time a float.
    pub fn dtype(&mut self) -> DType {
        if self.rng.bool() { self.float() } else { self.pick(&DType::ALL) }
    }

    /// Any element type but the boolean.
    pub fn number(&mut self) -> DType {
        Some(self.dtype()).filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::I32)
    }

    /// A size that is seldom 0, and often near the width of a vector or a tile.
    pub fn size(&mut self, most: usize) -> usize {
        let size = match self.rng.u8(..30) {
            0 => 0,
            1..16 => self.rng.usize(1..6),
            16..24 => self.pick(&[8, 16, 32, 64, 128]) + self.rng.usize(..3) - 1,
            _ => self.rng.usize(1..=most),
        };
        if size > most { self.rng.usize(1..=most) } else { size }
    }

    /// A shape with a rank in `ranks`, and at most `most` elements.
    pub fn shape(&mut self, ranks: Range<usize>, mut most: usize) -> Vec<usize> {
        let mut shape = Vec::new();
        for _ in 0..self.rng.usize(ranks) {
            shape.push(self.size(most));
            most /= shape[shape.len() - 1].max(1);
        }
        self.rng.shuffle(&mut shape);
        shape
    }

    /// A size that each step gives another value.
    pub fn named_size(&mut self) -> Dim {
        self.steps = 4;
        self.input(DType::U8, [NAMED], Values::Wild).dim(0)
    }

    pub fn axis(&mut self, x: Var<'_>) -> isize {
        self.rng.isize(0..x.rank() as isize)
    }

    /// Some of the axes of `x`.
    pub fn axes(&mut self, x: Var<'_>) -> Vec<usize> {
        let sure = self.rng.usize(..x.rank().max(1));
        (0..x.rank()).filter(|&axis| axis == sure || self.one_in(3)).collect()
    }

    pub fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut axes: Vec<usize> = (0..rank).collect();
        self.rng.shuffle(&mut axes);
        axes
    }

    pub fn input(&mut self, dtype: DType, shape: impl Into<Shape>, values: Values) -> Var<'g> {
        let var = self.g.input(&format!("x{}", self.leaves.len()), dtype, shape);
        self.leaves.push(Leaf { var, values, source: Source::Input });
        var
    }

    pub fn state(&mut self, dtype: DType, shape: &[usize], values: Values) -> State {
        let name = format!("w{}", self.leaves.len());
        let state = State::new(name, values.tensor(&mut self.rng, dtype, shape));
        let (var, source) = (self.g.state(&state), Source::State(state.clone()));
        self.leaves.push(Leaf { var, values, source });
        state
    }

    /// An input, a state or a constant.
    pub fn leaf(&mut self, dtype: DType, shape: impl Into<Shape>, values: Values) -> Var<'g> {
        let shape = shape.into();
        match (shape.sizes(), self.rng.u8(..8)) {
            (Some(sizes), 0 | 1) => self.g.state(&self.state(dtype, &sizes, values)),
            (Some(sizes), 2) => {
                let var = self.g.constant(values.tensor(&mut self.rng, dtype, &sizes));
                self.leaves.push(Leaf { var, values, source: Source::Constant });
                var
            }
            _ => self.input(dtype, shape, values),
        }
    }

    /// A leaf, perhaps seen through views, or computed so that it lies among the intermediates.
    pub fn operand(&mut self, dtype: DType, shape: impl Into<Shape>, values: Values) -> Var<'g> {
        let shape = shape.into();
        let (rank, axis) = (shape.len(), self.rng.usize(..shape.len().max(1)));
        match self.rng.u8(..14) {
            0 => {
                let x = self.operand(dtype, shape, values);
                x.maximum(x)
            }
            _ if rank == 0 => self.leaf(dtype, shape, values),
            1 | 2 => {
                let (axes, mut stored) = (self.permutation(rank), shape.to_vec());
                axes.iter().zip(shape.iter()).for_each(|(&old, size)| stored[old] = size.clone());
                self.operand(dtype, stored, values).permute(axes)
            }
            3 => {
                let (start, step) = (self.rng.isize(0..3), self.rng.isize(1..3));
                let stored = shape.with(axis, &shape[axis] * step + start + self.rng.usize(..2));
                let span = Span { step, ..Span::new(start, &shape[axis]) };
                self.leaf(dtype, stored, values).slice_span(axis as isize, span)
            }
            4 => self.operand(dtype, shape, values).flip(axis as isize),
            5 => {
                let narrow = self.narrowed(&shape);
                self.operand(dtype, narrow, values).broadcast_to(shape)
            }
            _ => self.leaf(dtype, shape, values),
        }
    }

    /// A shape that broadcasts to this one.
    pub fn narrowed(&mut self, shape: &Shape) -> Shape {
        let dropped = if self.one_in(3) { self.rng.usize(..=shape.len()) } else { 0 };
        shape[dropped..]
            .iter()
            .map(|size| if self.one_in(3) { 1.into() } else { size.clone() })
            .collect()
    }

    pub fn update(&mut self, state: &State, next: Var<'g>) {
        self.updates = std::mem::take(&mut self.updates).set(state, next);
    }

    /// The leaves that have gradients.
    pub fn float_leaves(&self) -> Vec<Var<'g>> {
        self.leaves.iter().map(|leaf| leaf.var).filter(|var| var.dtype().is_float()).collect()
    }

    /// Returns `y`, and most times its gradients for random weights too, or instead.
    pub fn output_with_gradients(&mut self, y: Var<'g>) {
        let (leaves, choice) = (self.float_leaves(), self.rng.u8(..4));
        let differentiated = y.dtype().is_float() && choice > 0;
        if differentiated {
            let weights = self.operand(y.dtype(), y.shape(), Values::UNIT);
            self.outputs.extend(y.vjp(weights, &leaves));
        }
        self.outputs.extend((!differentiated || choice > 1).then_some(y));
    }

    fn step(&mut self) -> Step {
        let (mut bindings, mut step) = (Bindings::default(), Step { set: vec![], inputs: vec![] });
        bindings.set(NAMED, self.rng.usize(..=GREATEST_NAMED));
        for Leaf { var, values, source } in self.leaves.clone() {
            let sizes =
                var.shape().map(|size| bindings.apply(size)).sizes().expect("all are bound");
            let set = self.one_in(4);
            let mut draw = || values.tensor(&mut self.rng, var.dtype(), &sizes);
            match source {
                Source::Input => step.inputs.push(draw()),
                Source::State(state) if set => step.set.push((state, draw())),
                Source::State(_) | Source::Constant => {}
            }
        }
        step
    }

    fn declare(&self) -> ProgramBuilder<'g> {
        let inputs = self.leaves.iter().filter(|leaf| leaf.source == Source::Input);
        let declared = self.g.compile(inputs.map(|leaf| leaf.var), self.outputs.clone());
        declared.with(self.updates.clone()).training(true)
    }

    fn compare(&mut self, device: &dyn Device, tolerance: Tolerance) -> Outcome {
        let steps: Vec<Step> = (0..self.steps).map(|_| self.step()).collect();
        let (mut reference, mut program) =
            (self.declare().on(Interpreter)?, self.declare().on(device)?);
        let function = reference.function();
        let updated = function.updates().iter().map(|(state, _)| state);
        let states: Vec<State> = function.states().chain(updated).cloned().collect();
        let first = State::get_all(&states)?;
        let play = |program: &mut Program| -> seafan_graph::Result<Vec<Record>> {
            State::set_all(states.iter().cloned().zip(first.clone()))?;
            let record = |Step { set, inputs }: &Step| {
                State::set_all(set.clone())?;
                let outputs = program.run_all(&inputs.iter().map(Tensor::view).collect::<Vec<_>>());
                let outputs = outputs.map(<[_]>::to_vec).map_err(|error| error.to_string());
                Ok((outputs, State::get_all(&states)?))
            };
            steps.iter().map(record).collect()
        };

        let (expected, actual) = (play(&mut reference)?, play(&mut program)?);
        let name = |index: usize| match index.checked_sub(states.len()) {
            Some(output) => format!("output {output}"),
            None => format!("`{}`", states[index].name()),
        };
        for (index, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
            let verdict = match (actual.0, expected.0) {
                (Ok(own), Ok(others)) => {
                    tolerance.check(&[actual.1, own].concat(), &[expected.1, others].concat(), name)
                }
                // A bad index is the only failure that a trial means to cause.
                (Err(own), Err(other))
                    if own == other && own.contains("is out of range for size") =>
                {
                    tolerance.check(&actual.1, &expected.1, name)
                }
                (own, other) => Err(format!(
                    "it gave {:?}, and the reference {:?}",
                    own.map(drop),
                    other.map(drop)
                )),
            };
            verdict.map_err(|failure| format!("{program}\nIn step {index}, {failure}"))?;
        }
        Ok(())
    }
}

/// The number of elements, if a named size is at its greatest.
pub(crate) fn count(shape: &[Dim]) -> usize {
    let mut bindings = Bindings::default();
    bindings.set(NAMED, GREATEST_NAMED);
    bindings.apply(&shape.iter().product()).size().expect("it has no other name")
}
