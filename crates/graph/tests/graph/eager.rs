//! What define-by-run does to a random source, and to 16-bit floats.

use seafan_graph::{Eager, Interpreter, Random, Updates};
use seafan_tensor::DType::{F16, F64};

use crate::support::*;

#[test]
fn only_a_graph_that_draws_takes_a_random_step() {
    let (eager, random) = (Eager::new(Interpreter), Random::seeded("random", 3));
    let g = eager.graph();
    let kept = g.full(F64, [4], 1).dropout(0.5, &random);
    assert_is(kept, &[4], &[1, 1, 1, 1]);
    assert_eq!(held(random.state()), [3.0, 0.0]);

    let w = state("w", &[1.0]);
    eager.train(|g| Ok(Updates::new().set(&w, g.state(&w).dropout(0.5, &random)))).unwrap();
    assert_eq!(held(random.state()), [3.0, 1.0]);

    // The first graph now draws, twice, and takes one step of its own.
    for _ in 0..2 {
        (kept * random.uniform(&g, F64, [4])).eval().unwrap();
        assert_eq!(held(random.state()), [3.0, 2.0]);
    }
}

#[test]
fn reading_one_result_does_not_round_what_another_shares() {
    let g = Eager::new(Interpreter).graph();
    let square = g.scalar(F16, 1024).square();
    for divisor in [1024, 2048, 4096] {
        assert_is(square / divisor, &[], &[(1 << 20) / divisor]);
    }
}
