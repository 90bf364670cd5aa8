//! The watch for NaN, on top of a device.

use seafan_graph::{Device, Graph, NanWatch, State, Updates};
use seafan_tensor::{DType, Tensor};

use crate::Outcome;

pub fn the_watch_names_the_first_fault(device: &dyn Device) -> Outcome {
    let (g, w) = (Graph::new(), State::new("w", Tensor::new([2], [1f32, 1.0])?));
    let x = g.input("x", DType::F32, [2]);
    // All this is one fused group, and the maximum hides the infinity from every later value.
    let (logarithm, log_line) = (g.scope("first", || (x * &w).log().maximum(-5)), line!());
    let (root, root_line) = (g.scope("second", || (x * &w - 1).abs().sqrt()), line!());
    let loss = (logarithm + root).sum(..);
    let [slope] = loss.grad([g.state(&w)]);
    let updates = Updates::new().set(&w, g.state(&w) - slope * 0.5);
    let mut step = g.compile([x], [loss]).with(updates).on(NanWatch::new(device))?;

    let at = |line: u32| format!("at {}:{line}:", file!());
    for (x, parts) in [
        ([2.0, -1.0], ["log(f32[2]): it gave NaN", "in `first`", &at(log_line)]),
        ([0.0, 2.0], ["log(f32[2]): it gave infinity", "in `first`", &at(log_line)]),
        ([1.0, 2.0], ["the gradient of sqrt(", "in `second`", &at(root_line)]),
        ([f32::NAN, 2.0], ["input `x` holds NaN", "", ""]),
    ] {
        let error =
            step.run::<1, 1>([&Tensor::new([2], x)?]).expect_err("it is watched").to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
        assert_eq!(w.get()?.cast_to_vec::<f32>(), [1.0, 1.0]);
    }
    // The slope is 1 + x / (2 sqrt(x - 1)).
    let [_] = step.run([&Tensor::new([2], [2f32, 5.0])?])?;
    let next = w.get()?.cast_to_vec::<f32>();
    assert!(next[0].abs() < 1e-6 && (next[1] + 0.125).abs() < 1e-6, "{next:?}");
    Ok(())
}

pub fn the_watch_looks_inside_branches_and_loops(device: &dyn Device) -> Outcome {
    let g = Graph::new();
    let (x, rounds) = (g.input("x", DType::F32, [0; 0]), g.input("rounds", DType::F32, [3]));
    let [chosen] = g.cond(x.less(0), || [(x + 2).sqrt()], || [x]);
    let (last, _) = g.scan(&[chosen], &[rounds], |sum, round| {
        // A later round's fault stands earlier in the body.
        let inverse = 1.0 / round[0];
        (vec![sum[0] + inverse.asin()], Vec::new())
    });
    let end = g.while_loop(&last, |own| !own[0].less(0), |own| vec![(own[0] - 1.0).log()]);
    let mut program = g.compile([x, rounds], [end[0]]).on(NanWatch::new(device))?;
    for (x, rounds, start) in [
        (-3f32, [0f32, 2.0, 2.0], "sqrt("),
        (1.0, [2.0, 0.5, 0.0], "asin("),
        (1.0, [2.0, 0.0, 0.5], "div("),
        (0.5, [1e9, 1e9, 1e9], "log("),
    ] {
        let ran = program.run::<2, 1>([&Tensor::scalar(x), &Tensor::new([3], rounds)?]);
        let error = ran.expect_err("it is watched").to_string();
        assert!(error.starts_with(start), "{error}");
    }
    let [end] = program.run([&Tensor::scalar(1.5f32), &Tensor::new([3], [1e9f32; 3])?])?;
    assert!((end.item::<f32>()? - 0.5f32.ln()).abs() < 1e-6);
    Ok(())
}
