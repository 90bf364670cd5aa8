//! Named sizes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use seafan_graph::primitives::Span;
use seafan_graph::{Bindings, Compiler, Convolution, Device, Dim, Function, Graph, Interpreter};
use seafan_graph::{Keep, Padding, Plan, Pooling, Result, Updates, shape};
use seafan_tensor::DType::*;
use seafan_tensor::Tensor;

use crate::support::*;

const NAMES: [&str; 2] = ["m", "n"];
const POINTS: usize = 49;

fn point(index: usize) -> [i64; 2] {
    [index as i64 / 7, index as i64 % 7]
}

/// A random expression, and its value at each point by plain arithmetic.
fn expression(rng: &mut Rng, depth: usize) -> (Dim, [i64; POINTS]) {
    if depth == 0 || rng.u8(..5) == 0 {
        let (name, number) = (rng.usize(..3), rng.i64(-4..7));
        return match NAMES.get(name) {
            Some(&text) => (text.into(), std::array::from_fn(|index| point(index)[name])),
            None => (number.into(), [number; POINTS]),
        };
    }
    let ((a, at_a), (mut b, mut at_b)) = (expression(rng, depth - 1), expression(rng, depth - 1));
    let (dim, operator): (Dim, fn(i64, i64) -> i64) = match rng.u8(..7) {
        0 => (a + b, |a, b| a + b),
        1 => (a - b, |a, b| a - b),
        2 => (a * b, |a, b| a * b),
        3 => (a.least(b), i64::min),
        4 => (a.greatest(b), i64::max),
        _ => {
            if at_b.contains(&0) {
                let number = rng.i64(1..5);
                (b, at_b) = (number.into(), [number; POINTS]);
            }
            (a / b, |a, b| (a as f64 / b as f64).floor() as i64)
        }
    };
    (dim, std::array::from_fn(|index| operator(at_a[index], at_b[index])))
}

#[test]
fn arithmetic_agrees_with_brute_force() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..1500 {
        let ((a, at_a), (b, at_b)) = (expression(&mut rng, 4), expression(&mut rng, 2));
        let ((low, high), less, equal) = (a.bounds(), a.less_than(&b), a.equals(&b));
        for index in 0..POINTS {
            let mut bindings = Bindings::default();
            NAMES.iter().zip(point(index)).for_each(|(name, value)| bindings.set(name, value));
            let (x, y) = (at_a[index], at_b[index]);
            assert_eq!(bindings.apply(&a).number(), Some(x), "{a} at {:?}", point(index));
            assert!((low..=high).contains(&x), "{a} is {x}, outside {low}..={high}");
            assert!(less.is_none_or(|less| less == (x < y)), "{a} < {b}");
            assert!(equal.is_none_or(|equal| equal == (x == y)), "{a} == {b}");
        }
    }
}

#[test]
fn equal_expressions_have_one_form() {
    let [m, n] = NAMES.map(Dim::from);
    assert_eq!(&n + &n, &n * 2);
    assert_eq!((&m + 1) * (&m - 1), &m * &m - 1);
    assert_eq!((&n * 6 + 4) / 2, &n * 3 + 2);
    assert_eq!(&n / 2 / 3, &n / 6);
    assert_eq!(&m * &n * 4 / (&n * 2), &m * 2);
    assert_eq!((&m + 1) * &n / (&m + 1), n);
    assert_eq!(n.least(i64::MAX).greatest(0), n);
    assert_eq!(m.least(&n), n.least(&m).least(&n));
    assert_eq!(((&n - 1) / 2 + &m * 3).to_string(), "3*m + div(n + 1, 2) - 1");
}

#[test]
fn a_name_may_be_bound_to_one_or_zero_under_broadcasting() {
    let g = Graph::new();
    let (a, b) = (g.input("a", F64, shape!["m"]), g.input("b", F64, shape!["n"]));
    let [for_a, for_b] = ((a + 1) * (b + 2)).sum(..).grad([a, b]);
    let [second] = for_a.sum(..).grad([b]);
    let mut product = program(&[a, b], &[for_a, for_b, second]);
    let cases: [(usize, usize, [&[f64]; 3]); 5] = [
        (2, 2, [&[2.0, 3.0], &[1.0, 2.0], &[1.0, 1.0]]),
        (1, 3, [&[9.0], &[1.0; 3], &[1.0; 3]]),
        (3, 1, [&[2.0; 3], &[6.0], &[3.0]]),
        (1, 0, [&[0.0], &[], &[]]),
        (0, 1, [&[], &[0.0], &[0.0]]),
    ];
    for (m, n, expected) in cases {
        let outputs: [Tensor; 3] = product.run([&counting(&[m]), &counting(&[n])]).unwrap();
        assert_eq!(outputs.map(|output| output.cast_to_vec::<f64>()), expected, "{m} and {n}");
    }
    assert_says(product.prepare(&[&[2], &[3]]), &["mul", "broadcast"]);

    let mut beside_three = program(&[a], &(a * vector(&g, &[1.0, 2.0, 4.0])).sum(..).grad([a]));
    assert_eq!(run(&mut beside_three, [&counting(&[1])]).unwrap().cast_to_vec::<f64>(), [7.0]);
    assert_eq!(
        run(&mut beside_three, [&counting(&[3])]).unwrap().cast_to_vec::<f64>(),
        [1.0, 2.0, 4.0]
    );
}

#[test]
fn inputs_must_agree_on_a_name() {
    let g = Graph::new();
    let (a, b) = (g.input("a", F64, shape!["n"]), g.input("b", F64, shape![Dim::from("n") * 2]));
    let mut joined = program(&[a, b], &[g.concat(0, &[a, b]).reshape([3, -1])]);
    assert_eq!(run(&mut joined, [&counting(&[2]), &counting(&[4])]).unwrap().shape(), [3, 2]);
    assert_says(joined.prepare(&[&[2], &[5]]), &["`b`", "f64[5]", "`2*n` is 4"]);
    assert_says(g.compile([a], [g.arange("k")]).on(Interpreter), &["no input gives the size `k`"]);
}

#[test]
fn a_deep_network_takes_any_height_and_width() {
    let g = Graph::new();
    let image = g.input("image", F64, shape![1, 1, "height", "width"]);
    let filter = g.full(F64, [1, 1, 3, 3], 0.1);
    let (halve, keep) = (Convolution::new().stride(2), Convolution::new().padding(1));
    let tower = || {
        (0..40).fold(image, |x, _| {
            let same = x.conv(filter, &halve.clone().padding(Padding::Same));
            let pooled = x.conv(filter, &keep).max_pool(Pooling::new(2).round_up());
            same + pooled
        })
    };
    let y = tower() + tower();
    let mut network = program(&[image], &[y, y.sum(..).grad([image])[0]]);
    let [y, gradient] = network.run([&counting(&[1, 1, 13, 6])]).unwrap();
    assert_eq!((y.shape(), gradient.shape()), (&[1, 1, 1, 1][..], &[1, 1, 13, 6][..]));
}

#[test]
fn shape_arithmetic_folds_as_it_is_built() {
    let g = Graph::new();
    let (x, n) = (g.input("x", F32, shape!["n", 6, 4]), Dim::from("n"));
    let shape = g.sizes(&x.shape());
    let batch = shape.take(0, g.scalar(I64, 0)).unsqueeze(0);
    let rest = (shape.slice(0, 1..).product(Keep(0)) / 2).cast(I32).cast(I64);
    let target = g.concat(0, &[batch * 2, rest]);
    assert_eq!(target.as_sizes(), Some(vec![&n * 2, 12.into()]));
    assert_eq!(target.equal(-1).select(1, target).as_sizes(), target.as_sizes());
    assert_eq!(shape.product(..).to_size().unwrap(), &n * 24);
    assert_eq!(x.reshape([-1, 12]).shape(), shape![&n * 2, 12]);

    // Tensors divide toward zero, where sizes round down.
    let mut halved = program(&[x], &[(g.size(&n) - 4) / 2]);
    let one = Tensor::zeros(F32, [1, 6, 4]).unwrap();
    assert_eq!(run(&mut halved, [&one]).unwrap(), Tensor::scalar(-1i64));
}

#[test]
fn a_constant_is_not_sliced_before_the_start_is_known() {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["n"]);
    let tables = [g.arange(5), g.arange(5).cast(F32), g.arange(5) + Dim::from("n") - 2];
    let mut windows = program(&[x], &tables.map(|table| table.slice_span(0, Span::new("n", 2))));
    for output in windows.run_all(&[counting(&[2]).view()]).unwrap() {
        assert_eq!(output.cast_to_vec::<i64>(), [2, 3]);
    }
    assert_says(windows.prepare(&[&[4]]), &["slice", "4 to 5"]);
}

#[test]
fn a_size_may_depend_on_data() {
    let g = Graph::new();
    let (x, total) = (g.input("x", F64, shape!["n"]), state("total", &[0.0]));
    let positives = x.greater(0).cast(I32).sum(..).to_size().unwrap();
    let head = (x * 2).slice_span(0, Span::new(0, positives));
    let rounds = head.sum(..).cast(I64).to_size().unwrap();
    let [gradient] = head.square().sum(..).grad([x]);
    let updates = Updates::new().set(&total, g.state(&total) + head.sum(..));
    let outputs = [head, g.arange(rounds), gradient];
    let mut staged = g.compile([x], outputs).with(updates).on(Interpreter).unwrap();
    let mut step = |x: &[f64]| -> Result<[Vec<f64>; 3]> {
        Ok(staged.run([&tensor(&[x.len()], x)])?.map(|output: Tensor| output.cast_to_vec()))
    };
    assert_eq!(
        step(&[1.0, 0.5, 0.0]).unwrap(),
        [&[2.0, 1.0][..], &[0.0, 1.0, 2.0], &[8.0, 4.0, 0.0]]
    );
    assert_eq!(step(&[0.5, 0.0, 0.0]).unwrap(), [&[1.0][..], &[0.0], &[4.0, 0.0, 0.0]]);
    assert_eq!(step(&[-1.0]).unwrap(), [&[][..], &[], &[0.0]]);
    assert_says(step(&[-3.0, 1.0]), &["to_size", "can't be -6"]);
    assert_says(step(&[1e18]), &["arange", "overflows"]);
    assert_eq!(held(&total), [4.0]);
}

/// The interpreter, counting the plans that it makes.
#[derive(Clone, Default)]
struct Counting(Arc<AtomicUsize>);

impl Device for Counting {
    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        Ok(Box::new(self.clone()))
    }
}

impl Compiler for Counting {
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Interpreter.plan(function)
    }
}

#[test]
fn plans_are_kept_for_the_sizes_last_met() {
    let (g, device) = (Graph::new(), Counting::default());
    let x = g.input("x", F64, shape!["n"]);
    let mut sum = g.compile([x], [x.sum(..)]).on(&device).unwrap();
    let mut plans_after = |n: usize| {
        let total = run(&mut sum, [&counting(&[n])]).unwrap();
        assert_eq!(total, Tensor::scalar((n * (n - 1) / 2) as f64));
        device.0.load(Ordering::Relaxed)
    };
    for n in 2..200 {
        plans_after(1);
        assert_eq!(plans_after(n), n);
    }
    assert_eq!([plans_after(190), plans_after(2)], [199, 200]);
}
