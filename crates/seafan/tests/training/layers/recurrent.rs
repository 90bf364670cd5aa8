use seafan::prelude::*;

use super::pytorch::{agrees, listing, noise};
use crate::{assert_fails, evaluate, on_each_device};

/// What PyTorch was given as a packed sequence.
fn lengths(g: &Graph) -> Var<'_> {
    g.constant(Tensor::new([3], [3, 5, 1]).unwrap())
}

#[test]
fn names_and_shapes_are_those_of_pytorch() {
    let weights = Weights::seeded(0);
    let _ = Lstm::new(&weights.at("a"), 3, 4);
    let _ = Gru::new(&weights.at("b"), 3, 4).bidirectional().without_bias().layers(2);
    assert_eq!(
        listing(&weights.at("a")),
        "bias_hh_l0[16] bias_ih_l0[16] weight_hh_l0[16, 4] weight_ih_l0[16, 3]"
    );
    assert_eq!(
        listing(&weights.at("b")),
        "weight_hh_l0[12, 4] weight_hh_l0_reverse[12, 4] weight_hh_l1[12, 4] \
         weight_hh_l1_reverse[12, 4] weight_ih_l0[12, 3] weight_ih_l0_reverse[12, 3] \
         weight_ih_l1[12, 8] weight_ih_l1_reverse[12, 8]"
    );
}

#[test]
fn an_rnn_agrees_with_pytorch() -> Result<()> {
    agrees(&[&[2, 5, 3]], &[1.1661425932, -0.5952340938, 0.1740827146, 0.1535702172], |w, x| {
        let (y, [h]) = Rnn::new(w, 3, 4).forward_with(x[0], Recurrence::new());
        vec![y, h]
    })?;
    let expected = [0.4240662649, -0.0993428470, -0.0316703421, -0.0622251863, 1.3515041057];
    agrees(&[&[5, 2, 3], &[2, 2, 4]], &expected, |w, x| {
        let rnn = Rnn::new(w, 3, 4).relu().layers(2).without_bias().time_first();
        let (y, [h]) = rnn.forward_with(x[0], Recurrence::new().state([x[1]]));
        vec![y, h]
    })
}

#[test]
fn a_gru_agrees_with_pytorch() -> Result<()> {
    let expected = [1.4408249556, 1.5366304554, -0.4573438289, 1.7233566988, 1.7717421719];
    agrees(&[&[3, 5, 3], &[4, 3, 4]], &expected, |w, x| {
        let options = Recurrence::new().state([x[1]]).lengths(lengths(x[0].graph()));
        let (y, [h]) = Gru::new(w, 3, 4).layers(2).bidirectional().forward_with(x[0], options);
        vec![y, h]
    })
}

#[test]
fn an_lstm_agrees_with_pytorch() -> Result<()> {
    let expected = [-0.6630599736, -0.1170966716, 0.2916024997, 0.0657848497, -0.0525641224];
    agrees(&[&[2, 5, 3]], &expected, |w, x| {
        let (y, [h, c]) = Lstm::new(w, 3, 4).forward_with(x[0], Recurrence::new());
        vec![y, h, c]
    })?;
    let outputs = [0.4744429982, 0.3650617026, 0.6910962531];
    let slopes = [-0.4080960361, -0.1881133104, 2.2485023465, 0.7774318109];
    agrees(&[&[3, 5, 3], &[4, 3, 4], &[4, 3, 4]], &[&outputs[..], &slopes].concat(), |w, x| {
        let lstm = Lstm::new(w, 3, 4).layers(2).bidirectional().dropout(0.5);
        let options = Recurrence::new().state([x[1], x[2]]).lengths(lengths(x[0].graph()));
        let (y, [h, c]) = lstm.forward_with(x[0], options);
        vec![y, h, c]
    })
}

#[test]
fn padding_reaches_no_result_and_no_gradient() -> Result<()> {
    on_each_device(|device| {
        let (weights, g) = (Weights::seeded(0), Graph::new());
        let gru = Gru::new(&weights, 3, 4).bidirectional();
        let (x, lengths) = (g.constant(noise(F32, [2, 4, 3], 0)), g.arange(2) * 3);
        let [clean, spoiled] = [0.0, f64::NAN].map(|padding| {
            let x = x.positions(1).less(lengths.reshape([2, 1, 1])).select(x, padding);
            let (y, [h]) = gru.forward_with(x, Recurrence::new().lengths(lengths));
            let [slope] = (y.sum(..) + h.sum(..)).grad([g.state(&weights.get("weight_ih_l0")?)]);
            evaluate(device, [y, h, slope])
        });
        assert_eq!(clean.clone()?, spoiled?);
        assert_eq!(clean?[0].cast_to_vec::<f32>()[..32], [0.0; 32]);
        Ok(())
    })
}

#[test]
fn dropout_falls_between_layers_in_training() -> Result<()> {
    on_each_device(|device| {
        for layers in [1, 2] {
            let (rnn, g) = (Rnn::new(&Weights::seeded(0), 3, 4).layers(layers), Graph::new());
            let y = rnn.dropout(0.5).forward(g.constant(noise(F32, [2, 4, 3], 0)));
            let trained = g.compile([], [y]).training(true).on(device)?.run([])?;
            assert_eq!(trained == evaluate(device, [y])?, layers == 1);
        }
        Ok(())
    })
}

#[test]
fn misuse_names_the_layer_and_the_line() -> Result<()> {
    let (weights, g) = (Weights::seeded(0).at("net"), Graph::new());
    let (gru, x) = (Gru::new(&weights, 3, 4), g.input("x", F32, shape!["batch", "steps", 3]));
    let fails =
        |y: Var<'_>, problem| assert_fails(y.check(), &[problem, "in `net", "recurrent.rs"]);
    let with = |options| gru.forward_with(x, options).1[0];
    fails(gru.forward(x.sum(0)), "it takes [batch, steps, inputs]");
    fails(gru.forward(x.slice(2, 1..)), "differ: 2 and 3");
    fails(with(Recurrence::new().state([x])), "the state must have shape [1, batch, 4]");
    fails(with(Recurrence::new().lengths(x)), "the lengths must have shape [batch]");
    fails(with(Recurrence::new().lengths(x.sum([1, 2]))), "must be integers");
    fails(Lstm::new(&weights.at(0), 3, 4).layers(0).forward(x), "number of layers");
    fails(Lstm::new(&weights.at(1), 3, 0).forward(x), "at least 1");

    on_each_device(|device| {
        let y = with(Recurrence::new().lengths(lengths(&g)));
        let mut program = g.compile([x], [y]).on(device)?;
        assert_fails(program.run::<1, 1>([&noise(F32, [3, 4, 3], 0)]), &["sequence length 5"]);
        assert_fails(program.run::<1, 1>([&noise(F32, [1, 5, 3], 0)]), &["in `net`"]);
        Ok(())
    })
}
