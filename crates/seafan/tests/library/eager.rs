use super::*;

#[test]
fn rust_decides_and_gradients_follow() -> Result<()> {
    let eager = Eager::new(Cpu::default());
    for (start, squarings) in [(1.5, 3), (4.0, 1), (11.0, 0)] {
        let g = eager.graph();
        let x = constant(&g, &[1], &[start]);
        let mut y = x;
        while y.item::<f64>()? < 10.0 {
            y = y * y;
        }
        let power = 1 << squarings;
        assert_eq!(
            y.sum(..).grad([x])[0].item::<f64>()?,
            f64::from(power) * f64::powi(start, power - 1)
        );
    }
    Ok(())
}

#[test]
fn a_loop_finds_its_programs_again() -> Result<()> {
    let eager = Eager::new(Cpu::default());
    for start in [1.0, 2.0] {
        let g = eager.graph();
        let mut x = constant(&g, &[2, 1], &[start, 0.0]);
        // Only the sum is read, so what each round hands on must be found and kept.
        for round in 1..=300 {
            x = (x.t() + 1).reshape([2, 1]);
            assert_eq!(x.sum(..).item::<f64>()?, start + 2.0 * f64::from(round));
        }
    }
    assert!(eager.compilations() <= 4, "{}", eager.compilations());
    Ok(())
}

#[test]
fn steps_equal_those_of_a_compiled_program() -> Result<()> {
    let batch = |step: usize| Tensor::from_fn([6, 3], |at| ((at * 7 + step) as f64).sin());
    let model = |weights: &Weights| {
        let (linear, norm) =
            (Linear::new(&weights.at("linear"), 3, 4), BatchNorm::new(&weights.at("norm"), 4));
        (linear, norm, Dropout::new(weights, 0.5))
    };
    let [fixed, free] = [3, 3].map(|seed| Weights::seeded(seed).with_dtype(F64));
    let (sgd, eager) = (Sgd::new(0.1).momentum(0.9), Eager::new(Cpu::default()));

    let (g, (linear, norm, dropout)) = (Graph::new(), model(&fixed));
    let x = g.input("x", F64, [6, 3]);
    let loss = dropout.forward(norm.forward(linear.forward(x))).sin().mean(..);
    let mut program = g.compile([x], [loss]).with(sgd.minimize(loss, &fixed)).on(Interpreter)?;

    let (linear, norm, dropout) = model(&free);
    for step in 0..4 {
        let [expected] = program.run([&batch(step)?])?;
        eager.train(|g| {
            let hidden = dropout.forward(norm.forward(linear.forward(g.constant(batch(step)?))));
            // Reading neither draws again nor moves the running statistics.
            assert!(hidden.eval()?.cast_to_vec::<f64>().contains(&0.0));
            let loss = hidden.sin().mean(..);
            assert!((loss.item::<f64>()? - expected.item::<f64>()?).abs() < 1e-12);
            Ok(sgd.minimize(loss, &free))
        })?;
    }
    for (own, other) in free.entries().iter().zip(fixed.entries()) {
        let g = Graph::new();
        assert_is(g.state(&own.state).cast(F64), &other.state.get()?.cast_to_vec::<f64>());
    }
    assert_eq!(eager.compilations(), 3);

    let g = eager.graph();
    assert_eq!(dropout.forward(g.full(F64, [9], 1)).sum(..).item::<f64>()?, 9.0);
    Ok(())
}

#[test]
fn sizes_from_data_are_numbers() -> Result<()> {
    let g = Eager::new(Cpu::default()).graph();
    let count = constant(&g, &[3], &[1.0, -1.0, 2.0]).greater(0).cast(I64).sum(..);
    assert_eq!(g.arange(count.to_size()?).shape(), shape![2]);
    assert_fails((-count).to_size(), "a size can't be -2");
    Ok(())
}

#[test]
fn misuse_is_an_error() -> Result<()> {
    let (eager, w) = (Eager::new(Cpu::default()), State::new("w", Tensor::scalar(1.0)));
    let g = eager.graph();
    assert_eq!((g.state(&w) * 2).item::<f64>()?, 2.0);
    w.set(Tensor::scalar(5.0))?;
    assert_fails((g.state(&w) * 3).eval(), "`w` has changed since this graph read it");
    assert_fails(g.input("x", F32, [1]).exp().eval(), "`x` (f32[1]) is needed");

    // Two lines that compute alike share no program, whose errors would name the first.
    let (table, bad) = (constant(&g, &[1], &[1.0]), g.constant(Tensor::new([1], [7i64])?));
    assert_fails(table.take(0, bad).eval(), &format!("{}:{}", file!(), line!()));
    let bad = g.constant(Tensor::new([1], [8i64])?);
    assert_fails(table.take(0, bad).eval(), &format!("{}:{}", file!(), line!()));
    Ok(())
}

#[test]
fn a_draw_behind_a_view_stays_the_same() -> Result<()> {
    let eager = Eager::new(NanWatch::new(Cpu::default()));
    let g = eager.graph();
    let drawn = Random::seeded("random", 1).normal(&g, F64, [4]);
    let square = drawn.reshape([2, 2]);
    let first = square.eval()?;
    (square + 1).eval()?;
    assert_eq!(drawn.eval()?.reshape([2, 2])?, first);

    // The watch takes a mask for what it is, though it comes in as an input.
    let masked = constant(&g, &[2], &[0.0, f64::NEG_INFINITY]) + 1;
    masked.eval()?;
    assert_eq!(masked.softmax(0).eval()?.cast_to_vec::<f64>(), [1.0, 0.0]);
    Ok(())
}
