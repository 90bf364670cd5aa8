use seafan::prelude::*;

use crate::{assert_close, assert_fails, evaluate, on_each_device, snapshot};

#[test]
fn cross_entropy_is_accurate_at_the_extremes() -> Result<()> {
    on_each_device(|device| {
        let (g, ruled_out) = (Graph::new(), f32::NEG_INFINITY);
        let rows = [[0., 0., 0.], [20., 0., ruled_out], [1000., -1000., 1000.]];
        let given = [Tensor::new([3, 3], rows.as_flattened())?, Tensor::new([3], [2u8, 0, 1])?];
        let (logits, labels) = (g.input("logits", F32, [3, 3]), g.input("labels", U8, [3]));
        let each = cross_entropy_each(logits, labels);
        let outputs = [each, each.sum(..).grad([logits])[0], cross_entropy(logits, labels)];
        let [each, gradient, mean] =
            g.compile([logits, labels], outputs).on(device)?.run([&given[0], &given[1]])?;

        let (tiny, third) = ((-20f64).exp(), 1.0 / 3.0);
        let losses = [3f64.ln(), tiny, 2000.0 + 2f64.ln()];
        assert_close(&each, &losses, 1e-6);
        assert_close(&mean, &[losses.iter().sum::<f64>() / 3.0], 1e-6);
        assert_close(&gradient, &[third, third, third - 1., -tiny, tiny, 0., 0.5, -1., 0.5], 1e-6);
        Ok(())
    })
}

#[test]
fn cross_entropy_has_a_second_derivative() -> Result<()> {
    on_each_device(|device| {
        let g = Graph::new();
        let logits = g.state(&State::new("logits", Tensor::new([2], [3f64.ln(), 0.0])?));
        let [gradient] = cross_entropy(logits, g.scalar(I8, 1)).grad([logits]);
        let second = gradient.slice(0, ..1).sum(..).grad([logits]);
        assert_close(&evaluate(device, second)?[0], &[3.0 / 16.0, -3.0 / 16.0], 1e-14);
        Ok(())
    })
}

#[test]
fn a_label_out_of_range_is_an_error_that_changes_nothing() -> Result<()> {
    on_each_device(|device| {
        let (weights, g) = (Weights::seeded(0), Graph::new());
        let (norm, dropout) = (BatchNorm::new(&weights, 3), Dropout::new(&weights, 0.5));
        let labels = g.input("labels", I16, [2]);
        let loss = cross_entropy(dropout.forward(norm.forward(g.full(F32, [2, 3], 1))), labels);
        let updates = Adam::new(0.1).minimize(loss, &weights);
        let mut step = g.compile([labels], []).with(updates).on(device)?;
        let before = snapshot(&weights);
        for bad in [3i16, -1] {
            let result = step.run::<1, 0>([&Tensor::new([2], [0, bad])?]);
            assert_fails(result, &["cross_entropy", &format!("class label {bad}"), "losses.rs"]);
        }
        assert_eq!(snapshot(&weights), before);
        Ok(())
    })
}

#[test]
fn mean_squared_error_and_its_gradients() -> Result<()> {
    on_each_device(|device| {
        let g = Graph::new();
        let vector =
            |values: [f32; 2]| g.state(&State::new("x", Tensor::new([2], values).unwrap()));
        let (prediction, target) = (vector([1.0, 5.0]), vector([2.0, 2.0]));
        let loss = mse(prediction, target);
        let gradients = g.concat(0, &loss.grad([prediction, target]));
        let [loss, gradients] = evaluate(device, [loss, gradients])?;
        assert_close(&loss, &[5.0], 0.0);
        assert_close(&gradients, &[-1.0, 3.0, 1.0, -3.0], 0.0);
        Ok(())
    })
}

type Pair = for<'g> fn(Var<'g>, Var<'g>) -> Var<'g>;

/// Holds a loss to its values and to the gradients of their sum, for the prediction and the target.
fn check_pair(
    [each, mean]: [Pair; 2],
    given: [[f64; 4]; 2],
    expected: [[f64; 4]; 3],
) -> Result<()> {
    on_each_device(|device| {
        for (dtype, tolerance) in [(F64, 1e-10), (F32, 1e-5)] {
            let g = Graph::new();
            let [x, target] = ["x", "target"].map(|name| g.input(name, dtype, ["batch"]));
            let [for_x, for_target] = each(x, target).sum(..).grad([x, target]);
            let outputs = [each(x, target), for_x, for_target, mean(x, target)];
            let [a, b] = given.map(|own| Tensor::new([4], own).unwrap().cast(dtype).unwrap());
            let actual: [_; 4] = g.compile([x, target], outputs).on(device)?.run([&a, &b])?;
            actual.iter().zip(&expected).for_each(|(own, all)| assert_close(own, all, tolerance));
            assert_close(&actual[3], &[expected[0].iter().sum::<f64>() / 4.0], tolerance);
        }
        Ok(())
    })
}

/// The expected values here and in the next test are those of `torch.nn.functional`, in `f64`.
#[test]
fn absolute_error_and_huber_agree_with_pytorch() -> Result<()> {
    let given = [[-3.0, 0.2, 0.5, 1.0], [0.0, 1.0, 0.5, 0.25]];
    let expected = [[3.0, 0.8, 0.0, 0.75], [-1.0, -1.0, 0.0, 1.0], [1.0, 1.0, 0.0, -1.0]];
    check_pair([absolute_error, mae], given, expected)?;
    let expected =
        [[2.0358, 0.3198, 0.0, 0.28125], [-0.78, -0.78, 0.0, 0.75], [0.78, 0.78, 0.0, -0.75]];
    check_pair([|x, y| huber_each(x, y, 0.78), |x, y| huber(x, y, 0.78)], given, expected)
}

#[test]
fn binary_cross_entropy_agrees_with_pytorch() -> Result<()> {
    let target = [0.0, 1.0, 0.5, 0.25];
    let expected = [
        [0.0485873515737, std::f64::consts::LN_2, 0.72407698418, 750.0],
        [0.0474258731776, -0.5, 0.122459331202, 0.75],
        [3.0, 0.0, -0.5, -1000.0],
    ];
    check_pair(FROM_LOGITS, [[-3.0, 0.0, 0.5, 1000.0], target], expected)?;
    let expected = [
        [0.105360515658, 1.60943791243, std::f64::consts::LN_2, 3.45639022345],
        [1.11111111111, -5.0, 0.0, 74.7474747475],
        [2.19722457734, 1.38629436112, 0.0, -4.59511985013],
    ];
    check_pair(FROM_PROBABILITIES, [[0.1, 0.2, 0.5, 0.99], target], expected)
}

const FROM_LOGITS: [Pair; 2] =
    [binary_cross_entropy_with_logits_each, binary_cross_entropy_with_logits];
const FROM_PROBABILITIES: [Pair; 2] = [binary_cross_entropy_each, binary_cross_entropy];

#[test]
fn binary_cross_entropy_is_finite_and_accurate_at_the_extremes() -> Result<()> {
    let (target, tiny) = ([0.0, 1.0, 1.0, 0.0], (-30f64).exp());
    let expected = [[tiny, tiny, 1e30, 1e30], [tiny, -tiny, -1., 1.], [30., -30., 1e30, -1e30]];
    check_pair(FROM_LOGITS, [[-30.0, 30.0, -1e30, 1e30], target], expected)?;
    let expected = [[0., 0., 100., 100.], [0., 0., -1e12, 1e12], [100., -100., 100., -100.]];
    check_pair(FROM_PROBABILITIES, [[0.0, 1.0, 0.0, 1.0], target], expected)?;
    on_each_device(|device| {
        let g = Graph::new();
        let x = g.state(&State::new("x", Tensor::new([2], [-0.5f32, 1.5])?));
        let outside = binary_cross_entropy_each(x, x.greater(0).cast(F32));
        let zero = g.state(&State::new("zero", Tensor::scalar(0f32)));
        let [first] = binary_cross_entropy_with_logits(zero, zero.full_like(1)).grad([zero]);
        let [outside, second] = evaluate(device, [outside, first.grad([zero])[0]])?;
        assert!(outside.cast_to_vec::<f32>().iter().all(|own| own.is_nan()));
        assert_close(&second, &[0.25], 1e-6);
        Ok(())
    })
}

#[test]
fn accuracy_counts_the_first_greatest_logit() -> Result<()> {
    on_each_device(|device| {
        let g = Graph::new();
        let logits =
            State::new("logits", Tensor::new([2, 2, 2], [0f32, 1., 1., 0., 2., 2., 0., 3.])?);
        let labels = g.constant(Tensor::new([2, 2], [1u32, 0, 1, 1])?);
        assert_close(&evaluate(device, [accuracy(g.state(&logits), labels)])?[0], &[0.75], 0.0);
        Ok(())
    })
}

#[test]
fn losses_never_broadcast() -> Result<()> {
    let g = Graph::new();
    let (row, column) = (g.input("row", F32, ["n"]), g.input("column", F32, shape!["n", 1]));
    assert_fails(mse(row, column).check(), &["mse(f32[n], f32[n, 1])", "differ"]);
    assert_fails(mae(row, column).check(), &["mae(f32[n], f32[n, 1])", "differ"]);
    assert_fails(huber(row, row, 0.0).check(), &["delta must be", "training/losses.rs"]);
    assert_fails(cross_entropy(column, column.cast(I64)).check(), &["one label for each row"]);
    assert_fails(cross_entropy(column, row).check(), &["class label must be an integer"]);
    assert_fails(cross_entropy(row.sum(..), row).check(), &["last axis of classes"]);

    let labels = g.input("labels", I64, ["m"]);
    let (three, one) = (Tensor::zeros(F32, [3, 1])?, Tensor::zeros(I64, [1])?);
    let squares = mse(column.squeeze(1), labels.cast(F32));
    for loss in [cross_entropy(column, labels), accuracy(column, labels), squares] {
        let mut program = g.compile([column, labels], [loss]).on(Interpreter)?;
        assert_fails(program.run::<2, 1>([&three, &one]), &["[3", "[1]"]);
    }
    Ok(())
}
