//! A model with a new last layer.

use std::sync::Arc;

use seafan_format::{Parts, Port, Request, Source, Weight};
use seafan_graph::composites::Softmax;
use seafan_graph::primitives::{Conv, MatMul, Read};
use seafan_graph::{Dim, Graph, Result, State, Var, ensure, error, refuse};
use seafan_nn::{Init, Role, Weights};

use crate::Model;

/// The last product or convolution by weights before an output.
struct Head<'g> {
    product: Var<'g>,
    /// What it reads, as `[rows, features]`.
    features: Var<'g>,
    /// The sizes of the output before that of the classes.
    rows: Vec<Dim>,
    /// The weights of the product, and then those on the way to the output, such as a bias.
    states: Vec<State>,
    has_softmax: bool,
}

fn states_behind(values: &[Var<'_>]) -> Vec<State> {
    let reads = Var::behind(values, &|_| true).into_iter().filter_map(|own| own.producer());
    reads.map(|(Read(state), _)| state).collect()
}

impl<'g> Head<'g> {
    fn before(output: Var<'g>) -> Result<Head<'g>> {
        let varies = |own: &Var<'g>| own.dependence().data.is_some();
        let (mut product, mut has_softmax, mut states) = (output.check()?, false, Vec::new());
        while !product.is::<MatMul>() && !product.is::<Conv>() {
            let (data, fixed): (Vec<_>, Vec<_>) = product.operands().into_iter().partition(varies);
            has_softmax |= product.is::<Softmax>();
            states.splice(..0, states_behind(&fixed));
            product = *data
                .first()
                .ok_or_else(|| error!(Unsupported, "no layer of floats gives its first output"))?;
        }
        let [x, weight] = product.operands()[..] else { unreachable!("both have two operands") };
        let own = states_behind(&[weight]);
        ensure!(
            !varies(&weight) && !own.is_empty(),
            Unsupported,
            "its last product is not by weights"
        );
        states.splice(..0, own);
        // A convolution stands for a dense layer if only one pixel of it is left.
        let (features, classes) = match product.is::<Conv>() {
            true => (x.mean(Vec::from_iter(2..x.rank())), product.dim(1)),
            false => (
                x.reshape([x.shape()[..x.rank() - 1].iter().product(), x.dim(-1)]),
                product.dim(-1),
            ),
        };
        let shape = output.shape();
        let last = shape
            .iter()
            .rposition(|size| *size == classes)
            .filter(|&at| shape[at + 1..].iter().all(|own| own.is(1)));
        let rows =
            last.map(|at| if product.is::<Conv>() { &shape[..at.min(1)] } else { &shape[..at] });
        let fits = |rows: &&[Dim]| {
            let count: Dim = rows.iter().product();
            count.equals(&features.dim(0)) != Some(false) && shape.count() == count * &classes
        };
        let Some(rows) = rows.filter(fits) else {
            refuse!(
                Unsupported,
                "its first output, {}, is no row of its last layer for each example",
                output.ty()
            )
        };
        Ok(Head { product, features, rows: rows.into(), states, has_softmax })
    }
}

struct WithNewHead {
    old: Arc<dyn Source>,
    output: Port,
    /// The weight and the bias.
    states: [State; 2],
}

impl Model {
    /// The model with a new linear layer of so many `outputs` in place of the last one before its first
    /// output, and any softmax after that. Other outputs of the old layer are dropped. The last two of
    /// its [weights](Model::weights) are the new ones, drawn from the seed, and it shares the others.
    ///
    /// It is [saved](Model::save) in Seafan's own choice of operators.
    pub fn with_new_head(&self, outputs: usize, seed: u64) -> Result<Model> {
        self.replace_head(outputs, seed)
            .map_err(|error| error.about("cannot give the model a new head"))
    }

    fn replace_head(&self, outputs: usize, seed: u64) -> Result<Model> {
        let g = Graph::new();
        let built = self.for_evaluation().stateless().build(&g);
        let Head { product, features, rows, states, .. } = Head::before(built.first_output()?)?;
        ensure!(outputs > 0, Argument, "it needs at least one output");
        let width = features
            .dim(1)
            .size()
            .ok_or_else(|| error!(Unsupported, "its last layer has no fixed width"))?;
        let mut outline = (*self.outline).clone();
        let mut is_apart = built
            .outputs()
            .into_iter()
            .map(|own| !Var::behind(&[own], &|_| true).contains(&product));
        let mut output = outline.outputs[0].clone();
        outline.outputs.retain(|_| is_apart.next() == Some(true));
        // A weight of the old layer stays if something else reads it, as a tied table does.
        let mut roots = Vec::from_iter(outline.outputs.iter().map(|port| built.tensor(&port.name)));
        roots.push(features);
        let needed = states_behind(&roots);
        let gone = |state: &State| states.contains(state) && !needed.contains(state);
        outline.weights.retain(|own| !gone(&own.state));

        let name = |at: usize, usual: &str| match states.get(at).filter(|own| gone(own)) {
            Some(old) => old.name().to_owned(),
            None => (0..)
                .map(|marks| format!("head.{usual}{}", "_".repeat(marks)))
                .find(|own| !built.parts.tensors.contains_key(own))
                .unwrap_or_default(),
        };
        let (weights, deviation) =
            (Weights::seeded(seed).with_dtype(features.dtype()), 0.1 / (width as f64).sqrt());
        let weight = weights.parameter(
            &name(0, "weight"),
            [outputs, width],
            Init::Normal { mean: 0.0, deviation },
        );
        let bias = weights.parameter(&name(1, "bias"), [outputs], Init::Constant(0.0));
        let states = [weight.state()?.clone(), bias.state()?.clone()];
        outline.weights.extend(states.clone().map(|state| Weight { state, role: Role::Trainable }));
        output.shape = Some([rows, vec![outputs.into()]].concat().into());
        outline.outputs.insert(0, output.clone());
        outline.opset = None;
        let source = Arc::new(WithNewHead { old: self.source.clone(), output, states });
        Ok(Model { source, outline: outline.into(), ..self.clone() })
    }
}

impl Source for WithNewHead {
    fn build<'g>(&self, g: &'g Graph, request: Request<'_, 'g>) -> Parts<'g> {
        let is_new =
            |(name, _): &(&str, Var<'g>)| self.states.iter().any(|own| own.name() == *name);
        let (new, old): (Vec<_>, Vec<_>) = request.replacements.iter().copied().partition(is_new);
        let mut parts = self.old.build(g, Request { replacements: &old, ..request });
        let [weight, bias] = self.states.each_ref().map(|state| {
            new.iter().find(|own| own.0 == state.name()).map_or_else(|| g.state(state), |own| own.1)
        });
        let Some(&output) = parts.tensors.get(&self.output.name) else { return parts };
        let scores = |Head { features, rows, has_softmax, .. }: Head<'g>| {
            let logits =
                (features.matmul(weight.t()) + bias).reshape([rows, vec![bias.dim(0)]].concat());
            if has_softmax { logits.softmax(-1) } else { logits }.retyped(output.dtype())
        };
        let scores = Head::before(output).map_or_else(|error| g.poison(error), scores);
        parts.tensors.extend(
            self.output.alias.iter().chain([&self.output.name]).map(|name| (name.clone(), scores)),
        );
        parts
            .tensors
            .extend(self.states.iter().map(|state| state.name().into()).zip([weight, bias]));
        parts
    }

    fn for_evaluation(&self) -> Option<Arc<dyn Source>> {
        let (old, output, states) =
            (self.old.for_evaluation()?, self.output.clone(), self.states.clone());
        Some(Arc::new(WithNewHead { old, output, states }))
    }
}
