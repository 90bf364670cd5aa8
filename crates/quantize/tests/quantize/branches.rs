//! Models with branches, as a decoder that serves its first step and the later ones.

use seafan_graph::{Graph, Result, shape};
use seafan_quantize::Quantizer;
use seafan_tensor::DType::{Bool, F32, I8};
use seafan_tensor::Tensor;

use crate::{cpu, distance, noise};

#[test]
fn the_weights_of_both_branches_get_codes() -> Result<()> {
    let g = Graph::new();
    let (x, past) =
        (g.input("x", F32, shape!["n", 1, 40]), g.input("past", F32, shape!["n", "len", 40]));
    let later = g.input("later", Bool, shape![]);
    let layer = |seed| x.matmul(g.constant(noise([40, 40], seed)));
    let [y] = g.cond(later, || [g.concat(1, &[past, layer(1)])], || [layer(2)]);

    let (rows, no_past, first) =
        (noise([40, 1, 40], 3), noise([40, 0, 40], 4), Tensor::scalar(false));
    let sample = [("x", &rows), ("past", &no_past), ("later", &first)];
    let small = Quantizer::new([x, past, later], [y]).calibrate(sample, cpu())?;
    let mut both = g.compile([x, past, later], [y, small.outputs[0]]).on(cpu())?;
    let coded = both
        .function()
        .nodes()
        .iter()
        .filter(|node| node.operands.is_empty() && node.types[0].dtype == I8);
    assert_eq!(coded.count(), 2);
    for (taken, len) in [(false, 1), (true, 3)] {
        let [exact, rounded] = both.run([&rows, &noise([40, 2, 40], 5), &Tensor::scalar(taken)])?;
        assert_eq!(rounded.shape(), [40, len, 40]);
        assert!(distance(&exact.cast_to_vec(), &rounded.cast_to_vec()) < 0.01);
    }
    Ok(())
}
