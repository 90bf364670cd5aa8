//! One step of each kind of recurrent layer, with PyTorch's order of gates.

use seafan_graph::Var;

/// One step of a [`Recurrent`](crate::Recurrent) layer that carries so many states, each
/// `[batch, hidden]`. The first is the layer's output.
pub trait Cell<const STATES: usize>: Default {
    /// What errors and summaries call the layer.
    const NAME: &'static str;
    /// How many blocks of `hidden` rows each weight has.
    const GATES: usize;
    /// Whether it reads only the sum of the two products. Their biases are then both added to the
    /// inputs' product, before the loop.
    const SUMS_PRODUCTS: bool;

    /// The next states, from the products of the step's input and of the first state with their
    /// weights. Both are `[batch, GATES * hidden]`, with their biases.
    fn step<'g>(
        &self,
        from_input: Var<'g>,
        from_state: Var<'g>,
        states: [Var<'g>; STATES],
    ) -> [Var<'g>; STATES];
}

fn gates<const N: usize>(all: Var<'_>) -> [Var<'_>; N] {
    let parts = all.split(-1, vec![all.dim(-1) / N; N]);
    std::array::from_fn(|index| parts[index])
}

/// The step of an [`Rnn`](crate::Rnn): `tanh` or ReLU of the sum of the products.
#[derive(Debug, Default)]
pub struct RnnCell {
    pub(super) relu: bool,
}

impl Cell<1> for RnnCell {
    const NAME: &'static str = "Rnn";
    const GATES: usize = 1;
    const SUMS_PRODUCTS: bool = true;

    fn step<'g>(&self, from_input: Var<'g>, from_state: Var<'g>, _: [Var<'g>; 1]) -> [Var<'g>; 1] {
        let sum = from_input + from_state;
        [if self.relu { sum.relu() } else { sum.tanh() }]
    }
}

/// The step of a [`Gru`](crate::Gru). Its gates are reset, update and candidate, and the reset
/// applies after the state's product.
#[derive(Debug, Default)]
pub struct GruCell;

impl Cell<1> for GruCell {
    const NAME: &'static str = "Gru";
    const GATES: usize = 3;
    const SUMS_PRODUCTS: bool = false;

    fn step<'g>(
        &self,
        from_input: Var<'g>,
        from_state: Var<'g>,
        old: [Var<'g>; 1],
    ) -> [Var<'g>; 1] {
        let [input, state] = [from_input, from_state].map(gates::<3>);
        let [reset, update] = [0, 1].map(|gate| (input[gate] + state[gate]).sigmoid());
        let candidate = (input[2] + reset * state[2]).tanh();
        [candidate + update * (old[0] - candidate)]
    }
}

/// The step of an [`Lstm`](crate::Lstm). Its gates are input, forget, candidate and output.
#[derive(Debug, Default)]
pub struct LstmCell;

impl Cell<2> for LstmCell {
    const NAME: &'static str = "Lstm";
    const GATES: usize = 4;
    const SUMS_PRODUCTS: bool = true;

    fn step<'g>(
        &self,
        from_input: Var<'g>,
        from_state: Var<'g>,
        old: [Var<'g>; 2],
    ) -> [Var<'g>; 2] {
        let [input, forget, candidate, output] = gates(from_input + from_state);
        let memory = forget.sigmoid() * old[1] + input.sigmoid() * candidate.tanh();
        [output.sigmoid() * memory.tanh(), memory]
    }
}
