//! What comes before training: splitting the data, scaling it, and checking the gradients.

use seafan::prelude::*;

use crate::{assert_close, assert_fails, on_each_device, wave};

#[test]
fn holding_out_parts_the_examples_by_the_seed() -> Result<()> {
    let rows = Tensor::from_fn([10, 1], |at| at as f32)?;
    let data = Dataset::new([Tensor::from_fn([10], |at| at as u8)?, rows])?;
    let numbers = |data: Dataset<[Tensor; 2]>| {
        let [numbers, rows] = data.tensors().each_ref().map(Tensor::cast_to_vec::<u8>);
        assert_eq!(numbers, rows);
        numbers
    };
    for count in 1..10 {
        let (kept, held) = data.hold_out(count, 7)?;
        assert_eq!(held.len(), count);
        let mut all = [numbers(kept), numbers(held)].concat();
        all.sort();
        assert_eq!(all, Vec::from_iter(0..10));
    }
    let [first, again, other] = [7, 7, 8].map(|seed| numbers(data.hold_out(5, seed).unwrap().1));
    assert!(first == again && first != other);
    assert_fails(data.hold_out(0, 7), &["0 of 10"]);
    assert_fails(data.hold_out(10, 7), &["10 of 10"]);
    Ok(())
}

#[test]
fn standardizing_is_saved_with_the_model() -> Result<()> {
    // The means are 2, 1e9 and 0.1, and the deviations 1, 3 and 0.
    let examples = Tensor::new([2, 3], [1.0, 1e9 + 3.0, 0.1, 3.0, 1e9 - 3.0, 0.1])?;
    let [fitted, loaded] = [0, 1].map(|seed| Weights::seeded(seed).with_dtype(F64));
    Standardize::new(&fitted, 3).fit(&examples)?;
    let layer = Standardize::new(&loaded, 3);
    loaded.load_tensors(fitted.model_tensors()?, &Loading::new())?;
    assert_eq!(loaded.parameter_count(), 0);

    let g = Graph::new();
    let x = g.input("x", F64, shape!["batch", 3]);
    let y = layer.forward(x);
    on_each_device(|device| {
        let mut program = g.compile([x], [y, y.sum(..).grad([x])[0]]).on(device)?;
        let [y, slope] = program.run([&Tensor::new([1, 3], [4.0, 1e9 - 3.0, 2.1])?])?;
        assert_close(&y, &[2.0, -1.0, 2.0], 1e-12);
        assert_close(&slope, &[1.0, 1.0 / 3.0, 1.0], 1e-12);
        Ok(())
    })?;

    assert_fails(layer.forward(g.full(F64, [2, 1], 0)).check(), &["features", "1 and 3"]);
    assert_fails(layer.fit(&Tensor::zeros(F64, [3, 2])?), &["3 features, not [3, 2]"]);
    assert_fails(layer.fit(&Tensor::zeros(F64, [0, 3])?), &["some rows"]);
    assert_fails(
        layer.fit(&Tensor::new([3], [0.0, f64::NAN, 0.0])?),
        &["feature 1 of row 0 is NaN"],
    );
    Ok(())
}

#[test]
fn a_whole_model_s_gradients_can_be_checked() -> Result<()> {
    let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
    let model = Sequential::new(&weights)
        .layer(|w| Standardize::new(w, 2))
        .layer(|w| Linear::new(w, 2, 3))
        .layer(|w| Linear::new(w, 3, 1));
    weights.at(2).set_trainable(false)?;
    let sources = weights.variables(&g);
    assert_eq!(Vec::from_iter(sources.iter().map(|own| own.shape())), [shape![3], shape![3, 2]]);
    let loss = model.forward(g.constant(wave(F64, [4, 2], 0))).square().sum(..);
    GradientCheck::new().run(loss, &sources)
}
