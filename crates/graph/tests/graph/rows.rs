//! Whether a function treats its rows apart.

use seafan_graph::{Graph, RowAxis, RowsApart, Var, shape};
use seafan_tensor::DType::{F64, I64};

use crate::support::counting;

type Build = for<'g> fn(Var<'g>) -> Var<'g>;

/// The proof for a function of `[n, 2, 4]`.
fn proof(build: Build) -> Option<RowsApart> {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["n", 2, "width"]);
    g.compile([x], [build(x)]).function().unwrap().rows_apart(&[&counting(&[7, 2, 4])])
}

#[test]
fn work_within_each_row_is_proved_and_its_rows_are_found() {
    let cases: [(Build, usize, usize); 9] = [
        (|x| x.softmax(-1).sum(1).relu(), 0, 1),
        (|x| x.reshape(shape![-1, 4]).matmul(x.graph().constant(counting(&[4, 3]))) + 1, 0, 1),
        (|x| x.matmul(x.permute([0, 2, 1])).cumsum(1).argsort(2), 0, 1),
        (|x| x.permute([1, 0, 2]).slice(2, 1..), 1, 1),
        (
            |x| x.permute([1, 0, 2]).reshape(shape![-1, 4]) * x.graph().constant(counting(&[4])),
            0,
            2,
        ),
        (|x| x.graph().constant(counting(&[60, 3])).take(0, x.cast(I64)), 0, 1),
        (
            |x| x.conv(x.graph().constant(counting(&[3, 2, 2])), &Default::default()).max_pool(2),
            0,
            1,
        ),
        (|x| x.full_like(1).reshape(shape![-1]), 0, 1),
        (
            |x| {
                let first = x.graph().full(F64, shape!["n", "width"], 0);
                let step = |sum: &[_], row: &[_]| (vec![sum[0] + row[0]], vec![sum[0]]);
                x.graph().scan(&[first], &[x.permute([1, 0, 2])], step).1[0]
            },
            1,
            1,
        ),
    ];
    for (number, (build, axis, outer)) in cases.into_iter().enumerate() {
        let found = proof(build).map(|own| (own.count, own.outputs));
        assert_eq!(found, Some((7, vec![Some(RowAxis { axis, outer })])), "case {number}");
    }
    assert_eq!(proof(|x| x.exp()).unwrap().widest, 64);
}

#[test]
fn nothing_that_mixes_rows_or_counts_them_is_proved() {
    let cases: [Build; 12] = [
        |x| x - x.mean(0),
        |x| x / x.max(..),
        |x| x.softmax(0),
        |x| x.cumsum(0),
        |x| x.argsort(0),
        |x| x.flip(0),
        |x| x.slice(0, 1..),
        |x| x / x.dim(0),
        |x| x + x.positions(0).cast(F64),
        |x| x.take(0, x.sum([1, 2]).cast(I64)),
        |x| x.flatten(1).matmul(x.flatten(1).t()),
        |x| x.reshape(shape![2, -1, 4]).permute([1, 0, 2]) + x,
    ];
    for (number, build) in cases.into_iter().enumerate() {
        assert!(proof(build).is_none(), "case {number}");
    }
}

#[test]
fn inputs_with_names_of_their_own_share_the_rows_if_they_are_as_long() {
    let g = Graph::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| g.input(name, F64, shape![name, 2]));
    let given = [&counting(&[5, 2]), &counting(&[5, 2]), &counting(&[3, 2])];
    let proof = |y| g.compile([a, b, c], [y, c]).function().unwrap().rows_apart(&given);
    let found = proof((a + b).matmul(c.t())).unwrap();
    assert_eq!((found.inputs, found.outputs[1]), (vec![true, true, false], None));
    assert!(proof(a.matmul(b.t())).is_none());
}
