//! Models whose rows are not computed apart.

use seafan_graph::{Graph, Keep, shape};
use seafan_nn::{Layer, Linear, Weights};
use seafan_tensor::DType::{F32, I64};

use crate::*;

#[test]
fn ranges_and_the_report_are_those_of_the_whole_sample() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([300, 8], 0));
    let (x, layer) =
        (g.input("x", F32, shape!["batch", 8]), Linear::new(&Weights::seeded(0), 8, 8));
    let late_row = g.constant(Tensor::new([1], [250])?).cast(I64);
    for mixed in [
        x.abs().sum(Keep(0)),
        x.abs().cumsum(0),
        (x * 3).softmax(0),
        x + x.abs().sum(Keep(0)),
        x.t().matmul(x),
        x.take(0, late_row),
    ] {
        let y = layer.forward(mixed);
        let small = quantize(x, y, &sample)?;
        let (truth, stated) = (error(x, y, &small, &sample)?, small.report.layers.last().unwrap());
        assert!(truth < 0.03 && (stated.error - truth).abs() < 1e-4, "{truth}\n{}", small.report);
    }
    Ok(())
}
