//! Six training steps, from a tiny perceptron to a ResNet, a GPT and an LSTM, built from layers with
//! seeded weights. `bench/workloads.py` has the same networks in PyTorch.
#![forbid(unsafe_code)]

mod images;
mod sequences;

use seafan_graph::{Device, Graph, Program, Result, Var};
use seafan_nn::{Adam, Layer, Linear, Optimizer, Weights, cross_entropy, mse};
use seafan_tensor::{DType, Tensor};

/// A network, and the batch that it trains on.
pub struct Workload {
    /// What the tables call it.
    pub name: &'static str,
    network: for<'g> fn(&Weights, Var<'g>) -> Var<'g>,
    input: Batch,
    target: Batch,
}

#[derive(Clone, Copy)]
enum Batch {
    Floats(&'static [usize]),
    /// Integers below this count.
    Classes(&'static [usize], u64),
}
use Batch::{Classes, Floats};

/// All of them.
pub const WORKLOADS: [Workload; 6] = [
    Workload { name: "tiny", network: tiny, input: Floats(&[32, 16]), target: Floats(&[32, 1]) },
    Workload { name: "mlp", network: mlp, input: Floats(&[128, 784]), target: Classes(&[128], 10) },
    Workload {
        name: "cnn",
        network: images::cnn,
        input: Floats(&[64, 1, 28, 28]),
        target: Classes(&[64], 10),
    },
    Workload {
        name: "resnet8",
        network: images::resnet8,
        input: Floats(&[32, 3, 32, 32]),
        target: Classes(&[32], 10),
    },
    Workload {
        name: "gpt",
        network: sequences::gpt,
        input: Classes(&[8, 128], 96),
        target: Classes(&[8, 128], 96),
    },
    Workload {
        name: "lstm",
        network: sequences::lstm,
        input: Classes(&[50, 32], 96),
        target: Classes(&[50, 32], 96),
    },
];

impl Workload {
    /// A step of Adam from fresh weights, which gives the loss, and the input and target to run it on.
    pub fn compile(&self, device: &dyn Device) -> Result<(Program, [Tensor; 2])> {
        let (weights, g) = (Weights::seeded(0), Graph::new());
        let batch = [self.input.tensor(1)?, self.target.tensor(2)?];
        let [x, target] = [("x", &batch[0]), ("target", &batch[1])]
            .map(|(name, value)| g.input(name, value.dtype(), value.shape()));
        let y = (self.network)(&weights, x);
        let loss =
            if target.dtype().is_float() { mse(y, target) } else { cross_entropy(y, target) };
        let updates = Adam::new(1e-3).minimize(loss, &weights);
        Ok((g.compile([x, target], [loss]).with(updates).on(device)?, batch))
    }
}

impl Batch {
    fn tensor(self, seed: u64) -> Result<Tensor> {
        let (g, random) = (Graph::new(), seafan_graph::Random::seeded("batch", seed));
        match self {
            Floats(shape) => random.normal(&g, DType::F32, shape).eval(),
            Classes(shape, count) => {
                (random.uniform(&g, DType::F32, shape) * count).cast(DType::I64).eval()
            }
        }
    }
}

/// A new linear layer from the last axis of `x` to so many outputs.
fn linear<'g>(weights: &Weights, name: &str, x: Var<'g>, outputs: usize) -> Var<'g> {
    Linear::new(&weights.at(name), size(x, -1), outputs).forward(x)
}

fn size(x: Var<'_>, axis: isize) -> usize {
    x.dim(axis).size().unwrap_or(0)
}

fn tiny<'g>(weights: &Weights, x: Var<'g>) -> Var<'g> {
    let x = linear(weights, "first", x, 32).tanh();
    linear(weights, "head", linear(weights, "second", x, 32).tanh(), 1)
}

fn mlp<'g>(weights: &Weights, x: Var<'g>) -> Var<'g> {
    let x = linear(weights, "first", x, 512).relu();
    linear(weights, "head", linear(weights, "second", x, 256).relu(), 10)
}
