use super::*;

#[test]
fn the_watch_names_the_layer_and_the_optimizer() -> Result<()> {
    let (weights, g) = (Weights::seeded(0).with_init(Init::Constant(2.0)), Graph::new());
    let x = g.input("x", F32, [1, 1]);
    let (y, line) = (Linear::new(&weights.at("head"), 1, 1).forward(x), line!());
    let loss = y.watch("y").sum(..);
    let updates = Sgd::new(1e30).minimize(loss, &weights);
    let mut step = g.compile([x], [loss]).with(updates).on(NanWatch::new(Cpu::default()))?;
    let mut run = |x: f32| step.run::<1, 1>([&Tensor::new([1, 1], [x]).unwrap()]);
    assert_fails(run(3e38), &format!("it gave infinity\n  in `head`\n  at {}:{line}", file!()));
    assert_fails(run(1e20), "it gave infinity for `head.weight`");
    assert_eq!(step.watched().collect::<Vec<_>>(), [("y", &Tensor::new([1, 1], [2e20f32])?)]);
    weights.get("head.bias")?.set(Tensor::new([1], [f32::NAN])?)?;
    assert_fails(step.run::<1, 1>([&Tensor::new([1, 1], [1f32])?]), "`head.bias` holds NaN");
    Ok(())
}

#[test]
fn masks_are_no_fault_and_results_stay() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["rows", 4]);
    let masked = x.positions(1).less(2).select(x, f64::NEG_INFINITY) * 2;
    let mixed = x.attention(x, x, Attention::new().causal());
    let loss = (masked.softmax(1) * mixed).sum(..) + masked.logsumexp(1).sum(..);
    let outputs = [loss, loss.grad([x])[0]];
    let given = Tensor::from_fn([5, 4], |at| (at as f32).sin())?;
    let plain: [Tensor; 2] = g.compile([x], outputs).on(Interpreter)?.run([&given])?;
    assert_eq!(g.compile([x], outputs).on(NanWatch::new(Interpreter))?.run([&given])?, plain);
    let [_, _] = g.compile([x], outputs).on(NanWatch::new(Cpu::default()))?.run([&given])?;

    let (watch, infinite) =
        (NanWatch::new(Cpu::default()), Tensor::new([1, 4], [f32::INFINITY; 4])?);
    let run = |y, watch| g.compile([x], [y]).on(watch)?.run::<1, 1>([&infinite]);
    assert_fails(run(x + 1, watch.clone()), "input `x` holds infinity");
    run(x + 1, watch.clone().allow_infinity())?;
    assert_fails(run(x - x, watch.allow_infinity()), "sub(f32[1, 4], f32[1, 4]): it gave NaN");
    Ok(())
}

#[test]
fn the_watch_list_follows_each_program() -> Result<()> {
    let g = Graph::new();
    let (x, target) = (g.input("x", F32, [2]), g.input("target", F32, [2]));
    let y = (x * 3).watch("tripled") + 1;
    let loss = (y * target).sum(..);
    loss.grad([x])[0].watch("slope");
    let ones = Tensor::new([2], [1f32, 2.0])?;

    let mut predict = g.compile([x], [y]).on(Cpu::default())?;
    let mut output = Tensor::zeros(F32, [2])?;
    predict.run_into(&[ones.view()], &mut [output.view_mut()])?;
    assert_eq!(output.cast_to_vec::<f32>(), [4.0, 7.0]);
    assert_eq!(
        predict.watched().collect::<Vec<_>>(),
        [("tripled", &Tensor::new([2], [3f32, 6.0])?)]
    );

    let mut score = g.compile([x, target], [loss]).on(Cpu::default())?;
    assert_eq!(score.run_all(&[ones.view(), ones.view()])?, [Tensor::scalar(18f32)]);
    assert_eq!(score.watched().last(), Some(("slope", &Tensor::new([2], [3f32, 6.0])?)));

    g.scan(&[], &[x], |_, own| (Vec::new(), vec![own[0].watch("inner")]));
    assert_fails(g.compile([x], [y]).on(Interpreter), "return it from the loop");
    Ok(())
}

#[test]
fn the_trace_has_a_line_for_each_value() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let g = Graph::new();
    let x = g.input("x", F32, [3]);
    let y = g.scope("block", || x * x).mean(..);
    let trace = Trace::to(file.reopen().unwrap(), Cpu::default());
    let mut program = g.compile([x], [y]).on(trace)?;
    for _ in 0..2 {
        assert_eq!(program.run([&Tensor::new([3], [1f32, -2.0, 4.0])?])?, [Tensor::scalar(7f32)]);
    }
    let text = std::fs::read_to_string(file.path()).unwrap();
    let words = |line: &str| {
        line.split("  at ").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let step = [
        "`x` f32[3] -2.000e0 1.000e0 4.000e0",
        "mul f32[3] 1.000e0 7.000e0 1.600e1 in `block`",
        "mean f32[] 7.000e0 7.000e0 7.000e0",
    ];
    assert_eq!(
        text.lines().map(words).collect::<Vec<_>>(),
        [&["step 1"], &step[..], &["step 2"], &step].concat()
    );
    assert!(text.contains(file!()));
    Ok(())
}

#[test]
fn the_trace_of_a_failed_step_has_the_values_before_the_fault() -> Result<()> {
    let (g, w) = (Graph::new(), State::new("w", Tensor::new([2], [1f32, 3.0])?));
    let index = g.input("index", I64, shape![]);
    let y = (g.state(&w) - 2).take(0, index).log();
    for (given, problem, expected) in [
        (
            5,
            "index 5 is out of range",
            ["`index` 5.000e0", "`w` 1.000e0", "sub -1.000e0"].as_slice(),
        ),
        (0, "it gave NaN", &["`index` 0.000e0", "`w` 1.000e0", "sub -1.000e0", "take -1.000e0"]),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let trace = Trace::to(file.reopen().unwrap(), NanWatch::new(Cpu::default()));
        let updates = Updates::new().set(&w, g.state(&w) + y);
        let mut program = g.compile([index], [y]).with(updates).on(trace)?;
        assert_fails(program.run::<1, 1>([&Tensor::scalar::<i64>(given)]), problem);
        assert_eq!(w.get()?.cast_to_vec::<f32>(), [1.0, 3.0]);

        let text = std::fs::read_to_string(file.path()).unwrap();
        let name_and_least = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            format!("{} {}", words[0], words[2])
        };
        assert_eq!(text.lines().next(), Some("step 1 failed"));
        assert_eq!(text.lines().skip(1).map(name_and_least).collect::<Vec<_>>(), expected);
    }
    Ok(())
}

#[test]
fn a_drawing_groups_by_layer_and_keeps_names_as_text() -> Result<()> {
    let (weights, g) = (Weights::seeded(0), Graph::new());
    let x = g.input("a\"]; evil [label=\"\\N<b>&lt;\n", F32, [1, 2]);
    let y = Linear::new(&weights.at("net").at("{head}"), 2, 3).without_bias().forward(x) * 2;
    let expected = r#"digraph model {
  node0 [shape=ellipse, label="a\"]; evil [label=\"\\N<b>&amp;lt;\\n"]
  node3 [shape=box, style=rounded, label="mul"]
  node4 [shape=ellipse, label="output 0"]
  subgraph cluster1 { label="net"
    subgraph cluster2 { label="{head}"
      node1 [shape=ellipse, label="weight"]
      node2 [shape=box, style=rounded, label="linear"]
    }
  }
  node1 -> node2 [label="f32[3, 2]"]
  node0 -> node2 [label="f32[1, 2]"]
  node2 -> node3 [label="f32[1, 3]"]
  node3 -> node4 [label="f32[1, 3]"]
}"#;
    assert_eq!(g.compile([x], [y]).function()?.dot().to_string(), expected);
    Ok(())
}

#[test]
fn the_watch_sees_conditions_and_constants_and_spares_empty_batches() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["batch"]);
    let run = |y, elements: &[f64]| {
        let mut program = g.compile([x], [y]).on(NanWatch::new(Cpu::default()))?;
        program.run::<1, 1>([&Tensor::new([elements.len()], elements)?])
    };
    let end = g.while_loop(&[x.sum(..)], |own| own[0].sqrt().greater(0.5), |own| vec![own[0] - 1]);
    assert_fails(run(end[0], &[1.5]), "sqrt(f64[]): it gave NaN");
    run(end[0], &[2.0])?;
    assert_fails(run(x + constant(&g, &[1], &[-1.0]).sqrt(), &[1.0]), "sqrt(");
    run(x.mean(..), &[])?;
    Ok(())
}

#[test]
fn watching_changes_nothing() -> Result<()> {
    let (weights, g) = (Weights::seeded(0), Graph::new());
    let x = g.input("x", F32, [2, 1]);
    BatchNorm::new(&weights, 1).forward(x).watch("unused");
    let mut program = g.compile([x], [x]).training(true).on(Cpu::default())?;
    let [_] = program.run([&Tensor::new([2, 1], [1f32, 3.0])?])?;
    assert_eq!(
        (program.watched().count(), weights.get("running_mean")?.get()?.item::<f32>()?),
        (1, 0.0)
    );
    g.cond(x.sum(..).less(0), || [x.exp().watch("guarded")], || [x]);
    assert_fails(g.compile([x], [x]).on(Interpreter), "or the branch");
    Ok(())
}
