use seafan::nn::Role;
use seafan::prelude::*;

use crate::{assert_close, assert_fails, snapshot};

fn values(parameter: &Parameter) -> Tensor {
    parameter.state().unwrap().get().unwrap()
}

#[test]
fn initial_values_depend_on_the_seed_and_the_name_alone() {
    let make = |seed, names: [&str; 2]| {
        let weights = Weights::seeded(seed);
        names.map(|name| values(&weights.parameter(name, [4, 4], Init::HeNormal)))
    };
    let ([a, b], [later_b, later_a]) = (make(1, ["a", "b"]), make(1, ["b", "a"]));
    assert_eq!((&a, &b), (&later_a, &later_b));
    assert_ne!(a, b);
    assert_ne!(a, make(2, ["a", "b"])[0]);
}

/// The expected values come from a second implementation of SplitMix64 and the polar method.
#[test]
fn the_generator_is_pinned() {
    let weights = Weights::seeded(7).with_dtype(F64).at("a");
    let uniform = weights.parameter("u", [2], Init::Uniform { low: 0.0, high: 1.0 });
    assert_close(&values(&uniform), &[0.29888553085081115, 0.03738334128580434], 0.0);
    let normal = weights.parameter("n", [2], Init::Normal { mean: 0.0, deviation: 1.0 });
    assert_close(&values(&normal), &[1.3430540373479687, 1.1753212701459679], 1e-15);
}

#[test]
fn initializers_have_their_variances() {
    let grouped = Convolution::new().groups(4);
    let check = |init, variance: fn(f64, f64) -> f64, kurtosis: f64| {
        let weights = Weights::seeded(3).with_init(init);
        let (linear, conv, transposed) = (
            Linear::new(&weights.at(0), 100, 300),
            Conv::with(&weights.at(1), 64, 256, [3, 3], &grouped),
            ConvTranspose::with(&weights.at(2), 64, 256, [3, 3], &grouped),
        );
        let fans = [(100.0, 300.0), (144.0, 576.0), (144.0, 576.0)];
        for (weight, fans) in [linear.weight(), conv.weight(), transposed.weight()].iter().zip(fans)
        {
            let (all, wanted) = (values(weight).cast_to_vec::<f64>(), variance(fans.0, fans.1));
            let moment = |power| {
                all.iter().map(|x| (x / wanted.sqrt()).powi(power)).sum::<f64>() / all.len() as f64
            };
            assert!(moment(1).abs() < 0.03 && (moment(2) - 1.0).abs() < 0.03, "{init:?} {fans:?}");
            assert!((moment(4) - kurtosis).abs() < 0.2, "{init:?} {fans:?}");
        }
    };
    check(Init::GlorotUniform, |inputs, outputs| 2.0 / (inputs + outputs), 1.8);
    check(Init::GlorotNormal, |inputs, outputs| 2.0 / (inputs + outputs), 3.0);
    check(Init::HeUniform, |inputs, _| 2.0 / inputs, 1.8);
    check(Init::HeNormal, |inputs, _| 2.0 / inputs, 3.0);
    check(Init::Normal { mean: 0.0, deviation: 0.02 }, |_, _| 4e-4, 3.0);
    check(Init::Uniform { low: -3.0, high: 3.0 }, |_, _| 3.0, 1.8);
}

#[test]
fn paths_nest_and_select() -> Result<()> {
    let weights = Weights::seeded(0);
    let blocks = weights.at("blocks");
    let _ = [1, 10].map(|index| BatchNorm::new(&blocks.at(index), 3));
    blocks.at(1).set_trainable(false)?;
    let roles = |weights: &Weights| -> Vec<_> {
        weights.entries().iter().map(|entry| entry.role).collect()
    };
    assert_eq!(roles(&blocks.at(1)), [Role::Frozen, Role::Buffer, Role::Buffer, Role::Frozen]);
    assert_eq!(roles(&blocks.at("10.bias")), [Role::Trainable]);
    assert_eq!(blocks.get("10.weight")?.name(), "blocks.10.weight");
    assert_eq!(weights.parameter_count(), 12);
    assert_fails(weights.at("block").set_trainable(false), &["no parameter under `block`"]);
    assert_fails(blocks.get("2.weight"), &["`blocks.2.weight`"]);
    Ok(())
}

#[test]
fn an_adopted_state_is_trained_under_its_new_name() -> Result<()> {
    let (weights, g) = (Weights::seeded(0), Graph::new());
    let state = State::new("onnx::MatMul_7", Tensor::scalar(1f32));
    weights.at("encoder").adopt("gain", &state, Role::Trainable)?;
    assert_fails(weights.adopt("again", &state, Role::Frozen), &["as `encoder.gain`"]);
    let counter = State::new("counter", Tensor::scalar(1i64));
    assert_fails(weights.adopt("counter", &counter, Role::Trainable), &["must hold floats"]);

    let updates = Sgd::new(0.25).momentum(0.5).minimize(g.state(&state) * 2, &weights);
    let [] = g.compile([], []).with(updates).on(Interpreter)?.run([])?;
    let all = snapshot(&weights);
    assert_eq!(all[0], ("encoder.gain".into(), Tensor::scalar(0.5f32)));
    assert_eq!(all[4], ("training/sgd/velocity/encoder.gain".into(), Tensor::scalar(2f32)));
    Ok(())
}

#[test]
fn a_bad_constructor_fails_when_compiled_with_its_path_and_line() {
    let thirds = Convolution::new().groups(3);
    let fails = |line: u32, problem: &str, make: &dyn Fn(&Weights) -> Box<dyn Layer>| {
        let (weights, g) = (Weights::seeded(0), Graph::new());
        Linear::new(&weights.at("taken"), 1, 1);
        let x = g.input("x", F32, [1, 4, 4]);
        let y = make(&weights.at("taken")).forward(x).relu();
        let parts = [problem, "in `taken", &format!("weights.rs:{line}:")];
        assert_fails(g.compile([x], [y]).on(Interpreter), &parts);
        assert_fails(weights.check(), &parts);
    };
    let (huge, wrong) = (1 << 29, Init::Uniform { low: 1.0, high: 0.0 });
    fails(line!(), "is taken", &|w| Box::new(Linear::new(w, 4, 4)));
    fails(line!(), "at least 1", &|w| Box::new(Linear::new(&w.at(0), 0, 4)));
    fails(line!(), "at least 1", &|w| Box::new(LayerNorm::new(&w.at(0), 0)));
    fails(line!(), "too many", &|w| Box::new(Linear::new(&w.at(0), usize::MAX, 4)));
    fails(line!(), "cannot allocate", &|w| Box::new(Embedding::new(&w.at(0), huge, huge)));
    fails(line!(), "3 groups", &|w| Box::new(Conv::with(&w.at(0), 4, 6, [3], &thirds)));
    fails(line!(), "spatial axes", &|w| Box::new(ConvTranspose::new(&w.at(0), 4, 6, [1; 4])));
    fails(line!(), "floats", &|w| Box::new(BatchNorm::new(&w.at(0).with_dtype(I32), 4)));
    fails(line!(), "spread", &|w| Box::new(Linear::new(&w.at(0).with_init(wrong), 4, 4)));
}
