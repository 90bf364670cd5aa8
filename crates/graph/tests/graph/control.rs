//! Branches and loops.

use seafan_graph::{Eager, Graph, Interpreter, Var, shape};
use seafan_tensor::DType::*;
use seafan_tensor::Tensor;

use crate::finite_differences::{check, check_drawing};
use crate::support::*;

#[test]
fn only_the_chosen_branch_runs() {
    let g = Graph::new();
    let (index, x) = (g.input("index", I64, shape![]), vector(&g, &[5.0, 6.0]));
    let [y] = g.cond(index.less(2), || [x.take(0, index)], || [x.sum(..)]);
    let mut guarded = program(&[index], &[y]);
    for (index, expected) in [(1i64, 6.0), (7, 11.0)] {
        assert_eq!(run(&mut guarded, [&Tensor::scalar(index)]).unwrap(), Tensor::scalar(expected));
    }
}

#[test]
fn a_branch_may_be_invalid_at_sizes_that_never_take_it() {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["n"]);
    let [y] = g.cond(g.size("n").less(3), || [x.sum(..)], || [x.slice(0, 2..3).squeeze(0)]);
    let mut guarded = program(&[x], &[y]);
    for (n, expected) in [(2, 1.0), (4, 2.0)] {
        assert_eq!(run(&mut guarded, [&counting(&[n])]).unwrap(), Tensor::scalar(expected));
    }
}

#[test]
fn a_size_that_branches_may_not_share_is_that_of_the_taken_one() {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["n"]);
    let [y] = g.cond(g.size("n").less(3), || [x.reshape([2])], || [x * 3]);
    let mut guarded = program(&[x], &y.sum(..).grad([x]));
    assert_eq!(run(&mut guarded, [&counting(&[2])]).unwrap().cast_to_vec::<f64>(), [1.0; 2]);
    assert_eq!(run(&mut guarded, [&counting(&[4])]).unwrap().cast_to_vec::<f64>(), [3.0; 4]);
    let [y] = g.cond(g.size("n").less(3), || [x], || [g.full(F64, [2], 0)]);
    let mut sized = program(&[x], &[g.size(y.dim(0))]);
    for (n, len) in [(1, 1i64), (3, 2), (0, 0)] {
        assert_eq!(run(&mut sized, [&counting(&[n])]).unwrap(), Tensor::scalar(len));
    }
}

fn running_sum<'g>(sum: &[Var<'g>], x: &[Var<'g>]) -> (Vec<Var<'g>>, Vec<Var<'g>>) {
    (vec![sum[0] + x[0]], vec![sum[0] + x[0]])
}

#[test]
fn scans_walk_either_way() {
    let g = Graph::new();
    let (first, x) = ([g.scalar(F64, 10)], [vector(&g, &[1.0, 2.0, 4.0])]);
    let (last, sums) = g.scan(&first, &x, running_sum);
    assert_is(last[0], &[], &[17]);
    assert_is(sums[0], &[3], &[11, 13, 17]);
    assert_is(g.scan_reversed(&first, &x, running_sum).1[0], &[3], &[17, 16, 14]);
}

#[test]
fn a_scan_has_any_length() {
    let g = Graph::new();
    let (first, x) = (g.scalar(F64, 10), g.input("x", F64, shape!["n"]));
    let (last, sums) = g.scan(&[first], &[x], running_sum);
    let [for_first, for_x] = (last[0] + sums[0].sum(..)).grad([first, x]);
    let mut scan = program(&[x], &[last[0], for_first, for_x]);
    for (n, expected) in [(0, &[10.0, 1.0][..]), (3, &[13.0, 4.0, 4.0, 3.0, 2.0])] {
        let outputs: [Tensor; 3] = scan.run([&counting(&[n])]).unwrap();
        assert_eq!(outputs.map(|output| output.cast_to_vec::<f64>()).concat(), expected);
    }
}

#[test]
fn a_while_loop_counts_collatz_steps() {
    let g = Graph::new();
    let (start, three) = (g.input("start", I32, shape![]), g.scalar(I32, 3));
    let last = g.while_loop(
        &[start, g.scalar(I32, 0)],
        |now| now[0].not_equal(1),
        |now| {
            let [next] = g.cond((now[0] % 2).equal(0), || [now[0] / 2], || [now[0] * three + 1]);
            vec![next, now[1] + 1]
        },
    );
    let mut collatz = program(&[start], &[last[1]]);
    for (start, steps) in [(1, 0), (27, 111)] {
        assert_eq!(run(&mut collatz, [&Tensor::scalar(start)]).unwrap(), Tensor::scalar(steps));
    }
}

#[test]
fn derivatives_of_branches() {
    for sign in [1.0, -1.0] {
        check(&[&[3], &[3], &[]], |x| {
            let (g, outer, flag) = (x[0].graph(), x[0].sin(), (x[2] * sign).less(0));
            let nested = || g.cond(x[1].sum(..).less(0), || [outer * x[1]], || [outer / 3])[0];
            let [a, b] = g.cond(flag, || [nested(), x[0]], || [x[1].exp() * x[2], outer]);
            a * b
        });
    }
}

#[test]
fn derivatives_of_a_recurrent_network() {
    for reversed in [false, true] {
        check(&[&[2], &[3, 2], &[2, 2], &[]], |x| {
            let g = x[0].graph();
            let scan = if reversed { Graph::scan_reversed } else { Graph::scan };
            let step = |now: &[_], input: &[_]| {
                let (&[hidden, count], &[input]): (&[Var; 2], &[Var; 1]) =
                    (now.try_into().unwrap(), input.try_into().unwrap());
                let next = (hidden.matmul(x[2].sin()) + input * count.cast(F64)).tanh();
                (vec![next, count + 1], vec![next * x[3], count, hidden])
            };
            let (last, outputs) = scan(g, &[x[0], g.scalar(I32, 1)], &[x[1]], step);
            outputs[0] * last[0] + outputs[2]
        });
    }
}

#[test]
fn derivatives_of_swapped_and_unused_carried_values() {
    check(&[&[2], &[2], &[2]], |x| {
        let g = x[0].graph();
        let first = [x[0], x[1], x[0]];
        g.scan(&first, &[g.arange(3)], |now, _| (vec![now[1], now[0] * x[2], x[2]], vec![])).0[0]
    });
}

#[test]
fn derivatives_of_nested_loops_and_branches() {
    check(&[&[], &[2, 3], &[]], |x| {
        let g = x[0].graph();
        let (last, rows) = g.scan(&[x[0]], &[x[1]], |outer, row| {
            g.scan_reversed(outer, row, |inner, element| {
                let grown = || [inner[0] * x[2] + element[0]];
                let next = g.cond(element[0].less(0), grown, || [(inner[0] + outer[0]).sin()]);
                (next.into(), next.into())
            })
        });
        rows[0] + last[0]
    });
}

#[test]
fn a_gradient_may_be_taken_inside_a_loop() {
    check(&[&[2], &[2]], |x| {
        let g = x[0].graph();
        let (last, _) = g.scan(&[x[0]], &[g.arange(2)], |now, _| {
            let [slope] = (now[0] * x[1]).sin().sum(..).grad([now[0]]);
            (vec![now[0] - slope * 0.5], vec![])
        });
        last[0]
    });
}

#[test]
fn the_backward_loop_sees_the_same_draws() {
    check_drawing(&[&[4], &[3, 4]], |x, random| {
        let (last, _) = x[0].graph().scan(&[x[0]], &[x[1]], |now, input| {
            (vec![(now[0] + input[0]).dropout(0.3, random).sin()], vec![])
        });
        last[0]
    });
}

#[test]
fn bodies_must_keep_their_types() {
    let g = Graph::new();
    let (x, flag) = (vector(&g, &[1.0, 2.0]), g.scalar(Bool, true));
    assert_says(g.cond(flag, || [x], || [x.sum(..)])[0].check(), &["cond", "f64[2]", "f64[]"]);
    assert_says(g.cond(x.less(0), || [x], || [x])[0].check(), &["boolean scalar"]);
    let (last, _) = g.scan(&[x], &[x], |now, _| (vec![now[0].cast(F32)], vec![]));
    assert_says(last[0].check(), &["scan", "f64[2]", "f32[2]"]);
    assert_says(g.scan(&[x], &[x], |_, _| (vec![], vec![])).0[0].check(), &["1 carried"]);
    assert_says(g.scan(&[x], &[x, g.arange(3)], running_sum).1[0].check(), &["lengths"]);
}

#[test]
fn a_value_that_neither_branch_differentiates_has_no_gradient() {
    let g = Graph::new();
    let (flag, x, y) = (g.input("flag", Bool, shape![]), vector(&g, &[1.0]), vector(&g, &[2.0]));
    let [z] = g.cond(flag, || [y.stop_gradient()], || [x * y.stop_gradient()]);
    let gradients = z.sum(..).grads_if_any(&[x, y]);
    assert_eq!([gradients[0].is_some(), gradients[1].is_some()], [true, false]);
}

#[test]
fn derivatives_of_a_scan_that_resizes_its_value() {
    for is_counted in [false, true] {
        check(&[&[2], &[3, 1], &[]], |x| {
            let g = x[0].graph();
            let rows = if is_counted { x[1] } else { x[1].filter(x[1].max(1).less(100)) };
            let (last, totals) = g.resizing_scan(&[x[0]], &[rows], |now, row| {
                (vec![g.concat(0, &[(now[0] * x[2]).sin(), row[0]])], vec![now[0].sum(..)])
            });
            last[0].square().sum(..) + totals[0].sin().sum(..)
        });
    }
}

#[test]
fn derivatives_of_bodies_whose_sizes_come_from_data() {
    check(&[&[2, 4, 2], &[2, 2]], |x| {
        let g = x[0].graph();
        let (last, _) = g.scan(&[x[1].sum(0)], &[x[0]], |sum, rows| {
            let kept = || [rows[0].filter(rows[0].max(1).greater(0))];
            let [rows] = g.cond(sum[0].sum(..).less(100), kept, || [rows[0]]);
            (vec![sum[0] + rows.matmul(x[1]).sin().sum(0)], vec![])
        });
        last[0]
    });
}

#[test]
fn a_loop_that_may_not_resize_its_value_checks_that() {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["n"]);
    let (last, _) =
        g.scan(&[x], &[g.arange(1)], |now, _| (vec![now[0].filter(now[0].greater(0))], vec![]));
    assert_says(run(&mut program(&[x], &last), [&counting(&[3])]), &["scan", "[3] and [2] differ"]);
}

#[test]
fn a_define_by_run_graph_computes_no_size_in_a_branch_that_is_not_taken() {
    let eager = Eager::new(Interpreter);
    let g = eager.graph();
    let (x, far) = (vector(&g, &[1.0, 2.0]), g.scalar(I64, 5));
    let [y] = g.cond(x.sum(..).less(0), || [x.filter(x.less(x.take(0, far)))], || [x]);
    assert_eq!(y.eval().unwrap(), x.eval().unwrap());
}

#[test]
fn derivatives_of_a_while_loop() {
    check(&[&[2], &[2]], |x| {
        let g = x[0].graph();
        g.while_loop(
            &[x[0], g.size(0)],
            |now| now[1].less(3),
            |now| vec![(now[0] * x[1]).sin(), now[1] + 1],
        )[0]
    });
}
