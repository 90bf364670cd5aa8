use seafan::prelude::*;

use crate::{assert_close, assert_fails, on_each_device, wave};

/// Gives each loss, the mean with `zero_infinity`, its gradient, and that of the losses' sum.
fn program(dtype: DType, blank: usize, device: &dyn Device) -> Result<Program> {
    let g = Graph::new();
    let logits = g.input("logits", dtype, ["batch", "steps", "classes"]);
    let labels = g.input("labels", I32, ["rows", "most"]);
    let [steps, lengths] = ["a", "b"].map(|name| g.input(name, U8, [name]));
    let each = ctc_each(logits, labels, steps, lengths, Ctc::new().blank(blank));
    let mean = ctc(logits, labels, steps, lengths, Ctc::new().blank(blank).zero_infinity());
    let outputs = [each, mean, mean.grad([logits])[0], each.sum(..).grad([logits])[0]];
    g.compile([logits, labels, steps, lengths], outputs).on(device)
}

fn run(
    program: &mut Program,
    logits: &Tensor,
    labels: &[i32],
    [steps, lengths]: [&[u8]; 2],
) -> Result<[Tensor; 4]> {
    let labels = Tensor::new([lengths.len(), labels.len() / lengths.len()], labels)?;
    let [steps, lengths] = [steps, lengths].map(|own| Tensor::new([own.len()], own).unwrap());
    program.run([logits, &labels, &steps, &lengths])
}

/// The expected values are those of `torch.nn.functional.ctc_loss` after `log_softmax`, in `f64`.
/// The examples have distinct labels, a repeat, no labels, too many, and no steps.
#[test]
fn it_agrees_with_pytorch_and_ignores_padding() -> Result<()> {
    let labels = [[0, 2, 0], [2, 2, -1], [1, 99, 1], [0, 0, 0], [-100; 3]];
    let (steps, lengths) = ([4, 3, 2, 4, 0], [3, 2, 0, 3, 0]);
    let mut gradient = [
        [-0.0510681139159, 0.0465580328391, 0.00451008107678],
        [-0.00784678206405, 0.00398808362564, 0.00385869843841],
        [0.00104059443763, 0.00134588492523, -0.00238647936286],
        [-0.0190078093257, 0.00304214903562, 0.0159656602901],
        [0.0886259885364, 0.00965587122854, -0.0982818597649],
        [0.0251155568962, -0.028912119437, 0.0037965625408],
        [0.00298340952134, 0.0601261043587, -0.06310951388],
        [0.0; 3],
        [0.0785657153007, -0.190121349719, 0.111555634418],
        [0.183419151352, -0.188818449498, 0.00539929814599],
    ]
    .concat();
    gradient.resize(60, 0.0);
    on_each_device(|device| {
        for (dtype, tolerance) in [(F64, 1e-10), (F32, 1e-4)] {
            let values = wave(F64, [60], 0).cast_to_vec::<f64>();
            let padded = |at: usize| {
                if at / 3 % 4 < steps[at / 12] as usize { 2.0 * values[at] } else { f64::NAN }
            };
            let logits = Tensor::from_fn([5, 4, 3], padded)?.cast(dtype)?;
            let mut program = program(dtype, 1, device)?;
            let [each, mean, of_mean, of_sum] =
                run(&mut program, &logits, labels.as_flattened(), [&steps, &lengths])?;
            let losses = [2.42178824723, 5.40239755566, 5.89199369842, f64::INFINITY, 0.0];
            assert_close(&each, &losses, tolerance);
            assert_close(&mean, &[1.88009104507], tolerance);
            assert_close(&of_mean, &gradient, tolerance);
            assert_eq!(of_sum.cast_to_vec::<f64>()[30..], [0.0; 30]);
        }
        Ok(())
    })
}

#[test]
fn the_probabilities_of_all_labelings_add_up_to_one() -> Result<()> {
    // Each sequence of up to 4 of the labels 1 and 2, for the same 4 steps.
    let all = (0..=4u8).flat_map(|length| (0..1 << length).map(move |bits| (length, bits)));
    let (lengths, bits): (Vec<u8>, Vec<i32>) = all.unzip();
    let labels: Vec<_> =
        bits.iter().flat_map(|own| (0..4).map(move |at| 1 + (own >> at & 1))).collect();
    let logits = wave(F64, [1, 4, 3], 1).rows(&[0; 31])?;
    on_each_device(|device| {
        let [each, ..] =
            run(&mut program(F64, 0, device)?, &logits, &labels, [&[4; 31], &lengths])?;
        let total: f64 = each.cast_to_vec::<f64>().iter().map(|loss| (-loss).exp()).sum();
        assert!((total - 1.0).abs() < 1e-14, "{total}");
        Ok(())
    })
}

#[test]
fn empty_axes_and_classes_that_are_ruled_out_give_no_nan() -> Result<()> {
    on_each_device(|device| {
        let mut program = program(F32, 0, device)?;
        let [each, ..] = run(&mut program, &Tensor::zeros(F32, [1, 3, 2])?, &[], [&[3], &[0]])?;
        assert_close(&each, &[8f64.ln()], 1e-6);
        let [each, ..] =
            run(&mut program, &Tensor::zeros(F32, [2, 0, 2])?, &[1, 1], [&[0, 0], &[0, 1]])?;
        assert_close(&each, &[0.0, f64::INFINITY], 0.0);

        // The first step can only be the blank, so the second must be the label.
        let logits = Tensor::new([1, 2, 2], [0.0, f32::NEG_INFINITY, 0.0, 0.0])?;
        let [each, _, gradient, _] = run(&mut program, &logits, &[1], [&[2], &[1]])?;
        assert_close(&each, &[2f64.ln()], 1e-6);
        assert_close(&gradient, &[0.0, 0.0, 0.5, -0.5], 1e-6);
        Ok(())
    })
}

#[test]
fn it_runs_on_kernels_and_holds_over_long_sequences() -> Result<()> {
    // With even odds, one label has steps (steps + 1) / 2 alignments.
    let mut program = program(F32, 0, &Cpu::default())?;
    let [each, ..] =
        run(&mut program, &Tensor::zeros(F32, [1, 250, 30])?, &[7, 0], [&[250], &[1]])?;
    assert_close(&each, &[250.0 * 30f64.ln() - 31375f64.ln()], 1e-5);
    assert_eq!(program.report().unwrap().interpreted_steps(), 0, "{program}");
    Ok(())
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    on_each_device(|device| {
        let (mut program, logits) = (program(F32, 0, device)?, Tensor::zeros(F32, [2, 4, 3])?);
        let mut fails = |labels: &[i32], lengths, part| {
            assert_fails(run(&mut program, &logits, labels, lengths), &[part, "training/ctc.rs"])
        };
        fails(&[1, 3], [&[4, 4], &[1, 1]], "label 3");
        fails(&[1, -1], [&[4, 4], &[1, 1]], "label -1");
        fails(&[1, 0], [&[4, 4], &[1, 1]], "blanks among the labels");
        fails(&[1, 2], [&[4, 5], &[1, 1]], "input length 5");
        fails(&[1, 2], [&[4, 4], &[1, 2]], "label length 2");
        fails(&[1, 2], [&[4], &[1, 1]], "ctc");
        fails(&[1], [&[4, 4], &[1]], "ctc");
        Ok(())
    })?;
    let g = Graph::new();
    let (logits, lengths) = (g.input("logits", F32, [2, 4, 3]), g.input("lengths", I64, [2]));
    let loss = |logits, labels, options| ctc(logits, labels, lengths, lengths, options).check();
    let labels = g.input("labels", I64, [2, 2]);
    assert_fails(loss(logits, labels, Ctc::new().blank(3)), &["not among the 3 classes"]);
    assert_fails(loss(logits.transpose(0, 1), labels, Ctc::new()), &["batch sizes"]);
    assert_fails(loss(logits, lengths, Ctc::new()), &["[batch, most labels]"]);
    assert_fails(loss(logits, labels.cast(F32), Ctc::new()), &["integers"]);
    Ok(())
}
