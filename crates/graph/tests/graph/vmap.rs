//! `vmap` against a loop over slices, alone and with the other transformations. The device suite
//! tries each operation's rule on random programs.

use seafan_graph::primitives::{Control, MatMul};
use seafan_graph::{Attention, Check, Convolution, CustomOp, Function, Graph, Interpreter};
use seafan_graph::{Random, Statistics, Type, Var, shape};
use seafan_tensor::DType::{F64, I64};
use seafan_tensor::{Tensor, TensorView, TensorViewMut};

use crate::support::*;

type Build = for<'g> fn(&[Var<'g>]) -> Var<'g>;

pub fn smooth<'g>(g: &'g Graph, shape: &[usize]) -> Var<'g> {
    let salt = shape.iter().sum::<usize>() + g.node_count();
    g.constant(Tensor::from_fn(shape, |at| ((at * at + salt) as f64).sin()).unwrap())
}

fn row(x: Var<'_>, at: isize) -> Var<'_> {
    x.slice(0, at..=at).squeeze(0)
}

#[track_caller]
pub fn assert_same(actual: Var<'_>, expected: Var<'_>) {
    assert_is(actual, &expected.check().unwrap().shape().sizes().unwrap(), &values(expected));
}

/// For each choice of operands to map over three rows: the value, the gradients from outside, and
/// those of each row from inside.
#[track_caller]
pub fn check(shapes: &[&[usize]], build: Build) {
    for choice in 1..1 << shapes.len() {
        let (g, is_mapped) = (Graph::new(), |slot: usize| choice >> slot & 1 == 1);
        let shape = |slot: usize| [&[3][..usize::from(is_mapped(slot))], shapes[slot]].concat();
        let all = Vec::from_iter((0..shapes.len()).map(|slot| smooth(&g, &shape(slot))));
        let mapped = Vec::from_iter((0..all.len()).filter(|&at| is_mapped(at)).map(|at| all[at]));
        let each = |rows: &[_]| {
            let mut rows = rows.iter();
            let own = |slot| if is_mapped(slot) { *rows.next().unwrap() } else { all[slot] };
            let operands = Vec::from_iter((0..all.len()).map(own));
            let y = build(&operands);
            [vec![y], y.sin().sum(..).grads(&operands)].concat()
        };
        let looped = [0, 1, 2].map(|at| each(&Vec::from_iter(mapped.iter().map(|&x| row(x, at)))));
        let stacked = |index: usize| g.stack(0, &looped.each_ref().map(|own| own[index]));
        let results = g.vmap(&mapped, each);
        results.iter().enumerate().for_each(|(index, &own)| assert_same(own, stacked(index)));
        let [actual, expected] = [results[0], stacked(0)].map(|y| y.cos().sum(..).grads(&all));
        actual.into_iter().zip(expected).for_each(|(own, other)| assert_same(own, other));
    }
}

fn index(x: Var<'_>, size: i64) -> Var<'_> {
    (x.abs() * 100).cast(I64) % size
}

#[test]
fn products_and_windows_map_any_operands() {
    check(&[&[2, 4], &[4, 5]], |x| x[0].matmul(x[1]));
    check(&[&[2, 3, 4], &[2, 4, 5]], |x| x[0].matmul(x[1]));
    check(&[&[4], &[4, 5], &[5]], |x| (x[0].matmul(x[1]) + x[2]).relu().matmul(x[2]));
    check(&[&[2, 4, 5], &[6, 4, 2]], |x| x[0].conv(x[1], &Convolution::new()).max_pool(2));
    check(&[&[2, 4, 5], &[6, 2, 2]], |x| x[0].conv(x[1], &Convolution::new().groups(2)));
    check(&[&[1, 4, 3], &[4, 2, 2]], |x| x[0].conv_transpose(x[1], &Convolution::new(), 0));
}

#[test]
fn indices_and_fills_may_be_mapped() {
    check(&[&[5, 2], &[4]], |x| x[0].take(0, index(x[1], 5)));
    check(&[&[2, 5], &[2, 3]], |x| x[0].gather(1, index(x[1], 5)));
    check(&[&[2, 5], &[2, 3], &[2, 3]], |x| x[0].scatter(1, index(x[1], 5), x[2]));
    check(&[&[2, 5], &[2, 3], &[2, 3]], |x| x[0].scatter_add(1, index(x[1], 5), x[2]));
    check(&[&[2], &[]], |x| x[0].pad([(1, 2)], x[1]));
}

#[test]
fn composites_keep_their_own_derivatives() {
    check(&[&[2, 4], &[4], &[4]], |x| x[0].layer_norm(x[1], x[2], 1e-3));
    check(&[&[3, 4], &[5, 4], &[5, 2]], |x| x[0].attention(x[1], x[2], Attention::new().causal()));
    check(&[&[4], &[4]], |x| {
        x[0].round().with_gradient([x[0], x[1]], |y, d| [d * 7, d * y * x[1]])
    });
    check(&[&[2, 3]], |x| x[0].sparsemax(1).logsumexp(0));
    check(&[&[3, 2]], |x| x[0].svd()[1]);
}

#[test]
fn loops_carry_rows() {
    check(&[&[2], &[4, 2], &[2, 2]], |x| {
        let step =
            |h: &[_], own: &[_]| (vec![Var::tanh(Var::matmul(h[0], x[2]) + own[0])], h.to_vec());
        let (last, all) = x[0].graph().scan_reversed(&x[..1], &x[1..2], step);
        all[0] * last[0]
    });
    check(&[&[2], &[2]], |x| {
        let (g, first) = (x[0].graph(), [x[0], x[0].graph().size(0)]);
        g.while_loop(&first, |now| now[1].less(3), |now| vec![now[0].sin() * x[1], now[1] + 1])[0]
    });
    // Each row stops after a number of rounds of its own.
    check(&[&[], &[]], |x| {
        let next = |now: &[_]| vec![now[0] * (x[1].abs() + 1.2) + 0.3];
        x[0].graph().while_loop(&[x[0].abs()], |now| now[0].less(2), next)[0]
    });
}

#[test]
fn each_row_takes_its_own_branch() {
    check(&[&[], &[2], &[2]], |x| {
        x[0].graph().cond(x[0].greater(0), || [x[1] * x[0].sqrt()], || [x[2] * (-x[0]).log()])[0]
    });

    // The other branch would fail, or give NaN and a slope that is not finite.
    let g = Graph::new();
    let (x, w) = (g.input("x", F64, ["n"]), vector(&g, &[2.0, 3.0]));
    let y = g.vmap(&[x], |own| {
        let found = || [w.take(0, own[0].cast(I64) - 1) * own[0].sqrt()];
        g.cond(own[0].greater(0) & own[0].less(3), found, || [own[0] * 0.5]).into()
    })[0];
    let mut program = program(&[x], &[vec![y], y.sum(..).grads(&[x, w])].concat());
    let mut check = |x: &[f64], expected: [&[f64]; 3]| {
        let results: [_; 3] = program.run([&tensor(&[x.len()], x)]).unwrap();
        results.iter().zip(expected).for_each(|(own, all)| assert_near(&own.cast_to_vec(), all));
    };
    check(&[0.0, 1.0, -8.0, 50.0], [&[0.0, 2.0, -4.0, 25.0], &[0.5, 1.0, 0.5, 0.5], &[1.0, 0.0]]);
    check(&[-8.0], [&[-4.0], &[0.5], &[0.0, 0.0]]);
    check(&[], [&[], &[], &[0.0, 0.0]]);
}

#[test]
fn it_composes_with_itself_and_with_forward_mode() {
    check(&[&[2, 3], &[4, 3]], |x| {
        let g = x[0].graph();
        g.vmap(&x[..1], |a| g.vmap(&x[1..], |b| vec![(a[0] - b[0]).square().logsumexp(0)]))[0]
    });
    check(&[&[3], &[3]], |x| x[0].softmax(0).jvp(&[(x[0], x[1])]));
    check(&[&[3]], |x| x[0].cumprod(0).jacobian(x[0]));

    let g = Graph::new();
    let (x, tangent) = (smooth(&g, &[2, 3]), smooth(&g, &[2, 3]));
    let y = g.vmap(&[x], |own| vec![own[0].softmax(0)])[0];
    assert_same(y.jvp(&[(x, tangent)]), x.softmax(1).jvp(&[(x, tangent)]));
}

#[test]
fn a_captured_value_is_not_bypassed() {
    let g = Graph::new();
    let (x, wide) = (smooth(&g, &[3, 2]), smooth(&g, &[]).broadcast_to([2]));
    let y = g.vmap(&[x], |own| vec![own[0] * wide])[0];
    assert_same(y.sum(..).grad([wide])[0], x.sum(0));
}

#[derive(Debug, PartialEq, Hash)]
struct Reversed;

impl CustomOp<1> for Reversed {
    const NAME: &'static str = "reversed";

    fn types(&self, [x]: [&Type; 1]) -> Check<[Type; 1]> {
        Ok([x.clone()])
    }

    fn evaluate(&self, [x]: &[TensorView; 1], [y]: &mut [TensorViewMut; 1]) -> Check<()> {
        let pairs =
            y.bytes_mut().chunks_mut(8).zip(x.to_tensor()?.cast_to_vec::<f64>().into_iter().rev());
        pairs.for_each(|(slot, value)| slot.copy_from_slice(&value.to_ne_bytes()));
        Ok(())
    }

    fn backward<'g>(
        &self,
        _: [Var<'g>; 1],
        _: [Var<'g>; 1],
        d: [Var<'g>; 1],
    ) -> Check<[Option<Var<'g>>; 1]> {
        Ok(d[0].graph().custom(Reversed, d).map(Some))
    }
}

#[test]
fn what_has_no_rule_runs_in_a_loop() {
    check(&[&[4], &[4]], |x| x[0].graph().custom(Reversed, [x[0] * x[1]])[0] * x[0]);
    check(&[&[5], &[5]], |x| x[0].filter(x[1].greater(0)).square().sum(0));
}

#[test]
fn sizes_may_be_named_and_the_axis_empty() {
    let g = Graph::new();
    let (x, w) = (g.input("x", F64, shape!["n", "t", 2]), mixed(&g, &[2, 3]));
    let build = |x| Var::matmul(x, w).softmax(-2).flip(-2).cumsum(-1);
    let y = g.vmap(&[x], |own| vec![build(own[0]).flatten(0)])[0];
    let mut program = program(&[x], &[y, build(x).flatten(1)]);
    for shape in [[3, 4, 2], [1, 1, 2], [0, 4, 2], [2, 0, 2]] {
        let [actual, expected] = program.run([&counting(&shape)]).unwrap();
        assert_eq!(actual, expected);
    }
    let none = g.vmap(&[mixed(&g, &[0, 4, 2])], |own| vec![build(own[0])]);
    assert_is::<f64>(none[0], &[0, 4, 3], &[]);
}

#[test]
fn each_row_draws_what_it_would_in_a_scan() {
    let [mapped, scanned] = [true, false].map(|is_mapped| {
        let (g, random) = (Graph::new(), Random::seeded("random", 1));
        let draw = |_: &[_]| vec![random.normal(&g, F64, [2])];
        values(match is_mapped {
            true => g.vmap(&[g.arange(3)], draw)[0],
            false => g.scan(&[], &[g.arange(3)], |_, own| (Vec::new(), draw(own))).1[0],
        })
    });
    assert_eq!(mapped, scanned);
    assert_ne!(mapped[..2], mapped[2..4]);
}

#[test]
fn an_update_is_made_once_unless_it_depends_on_the_row() {
    let (g, calls) = (Graph::new(), state("calls", &[0.0]));
    let x = mixed(&g, &[3, 4, 1]);
    let y = g.vmap(&[x], |own| vec![own[0].updating(&calls, g.state(&calls) + 1)])[0];
    run(&mut program(&[], &[y]), []).unwrap();
    assert_eq!(held(&calls), [1.0]);

    let statistics = Statistics {
        mean: state("mean", &[1.0]),
        variance: state("variance", &[4.0]),
        momentum: 0.1,
    };
    let one = vector(&g, &[1.0]);
    let y = g.vmap(&[x], |own| vec![own[0].batch_norm(one, one, &statistics, 0.0)])[0];
    assert_same(y, (x - 1) / 2 + 1);
    assert_says(g.compile([], [y]).training(true).on(Interpreter), &["`mean` can't be updated"]);
}

#[test]
fn bad_operands_are_named() {
    let g = Graph::new();
    let mapped = |operands: &[_]| g.vmap(operands, |_| vec![g.size(1)])[0].check();
    assert_says(mapped(&[mixed(&g, &[2]), mixed(&g, &[3])]), &["vmap(", "rows differ: 2 and 3"]);
    assert_says(mapped(&[g.size(1)]), &["vmap(", "an axis to map"]);
    assert_says(mapped(&[]), &["vmap(", "it needs operands"]);
    let inner = g.vmap(&[mixed(&g, &[2, 3])], |own| vec![own[0].matmul(mixed(&g, &[4]))]);
    assert_says(inner[0].check(), &["matmul(f64[3], f64[4])"]);
}

pub fn products(function: &Function) -> Vec<String> {
    assert!(!function.any_node(&|node| node.op.is::<Control>()), "{function}");
    let products = function.nodes().iter().filter(|node| node.op.is::<MatMul>());
    products.map(|node| node.types[0].shape.to_string()).collect()
}

#[test]
fn gradients_for_each_example_are_large_or_batched_products() {
    let g = Graph::new();
    let (x, [first, second]) =
        (g.input("x", F64, shape!["n", 4]), [[4, 5], [5, 2]].map(|own| mixed(&g, &own)));
    let each = g.vmap(&[x], |own| {
        own[0].matmul(first).tanh().matmul(second).square().sum(..).grads(&[first, second])
    });
    let mut shapes = products(&g.compile([x], each).function().unwrap());
    shapes.sort();
    assert_eq!(shapes, ["[n, 2]", "[n, 4, 5]", "[n, 5, 2]", "[n, 5]", "[n, 5]"]);
}

/// Holds a Jacobian against one gradient for each element.
#[track_caller]
fn check_jacobian<'g>(y: Var<'g>, x: Var<'g>) {
    let count = y.ty().count().unwrap() as isize;
    let each = Vec::from_iter((0..count).map(|at| row(y.flatten(0), at).grad([x])[0]));
    let expected = y.graph().stack(0, &each).reshape([&y.shape()[..], &x.shape()].concat());
    assert_same(y.jacobian(x), expected);
    assert_same(y.forward_jacobian(x), expected);
    // It has derivatives of its own.
    let [actual, expected] = [y.jacobian(x), expected].map(|own| own.sin().sum(..).grad([x])[0]);
    assert_same(actual, expected);
}

#[test]
fn jacobians_are_right_whether_or_not_the_rows_are_apart() {
    let g = Graph::new();
    let (x, w) = (smooth(&g, &[3, 2]), smooth(&g, &[2, 4]));
    let table = g.state(&seafan_graph::State::new("table", counting(&[3, 4])));
    let (hidden, wide) = (x.matmul(w), smooth(&g, &[4]).broadcast_to([3, 4]));
    let apart = (hidden * wide + table).sin() * x.positions(0).cast(F64).sum(seafan_graph::Keep(1));
    for y in [apart, apart.sum(1), apart.softmax(0), apart.t(), apart * apart.mean(0)] {
        [x, w, table, hidden, wide].into_iter().for_each(|source| check_jacobian(y, source));
    }
    // More elements than are mapped at once, and no multiple of that.
    check_jacobian((smooth(&g, &[131, 3]).matmul(x)).softmax(0).sum(1), x);
}

#[test]
fn the_jacobian_of_a_batchs_losses_does_each_example_once() {
    let g = Graph::new();
    let (x, w) = (g.input("x", F64, shape!["n", 4]), mixed(&g, &[4, 5]));
    let losses = x.matmul(w).tanh().sum(1);
    let function = g.compile([x], [losses.jacobian(w)]).function().unwrap();
    assert_eq!(products(&function), ["[n, 5]", "[n, 4, 5]"]);
}

#[test]
fn a_jacobian_sees_the_draws_that_its_value_saw() {
    let (g, random) = (Graph::new(), Random::seeded("random", 1));
    let (x, w) = (smooth(&g, &[4, 8]), smooth(&g, &[]));
    let y = (x * w).dropout(0.5, &random);
    let program = g.compile([], [y.jacobian(w) * w, y]).training(true).on(Interpreter);
    let [actual, expected] = program.unwrap().run([]).unwrap();
    assert_near(&actual.cast_to_vec(), &expected.cast_to_vec::<f64>());
}

#[test]
fn composites_with_kernels_stay_whole() {
    let g = Graph::new();
    let (x, filter) = (g.input("x", F64, shape!["n", 1, 2, 8]), mixed(&g, &[2, 2, 1]));
    let y = g.vmap(&[x], |own| {
        let (one, options) = (mixed(&g, &[4]), Convolution::new());
        let x = own[0].conv(filter, &options).max_pool(2).layer_norm(one, one, 0.1).softmax(1);
        vec![x.attention(x, x, Attention::new())]
    });
    let function = g.compile([x], y).function().unwrap();
    assert_eq!(
        operations(&function).join(" "),
        "reshape conv max_pool normalize softmax attention reshape"
    );
}
