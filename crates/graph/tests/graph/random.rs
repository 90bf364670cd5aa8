//! Random draws.

use seafan_graph::{Graph, Interpreter, Random, Var};
use seafan_tensor::DType::*;

use crate::support::*;

const COUNT: usize = 10_000;

fn moment(samples: &[f64], power: i32) -> f64 {
    samples.iter().map(|sample| sample.powi(power)).sum::<f64>() / samples.len() as f64
}

/// Allows five standard errors of a mean whose terms have this variance.
#[track_caller]
fn assert_mean(actual: f64, expected: f64, variance: f64) {
    let allowed = 5.0 * (variance / COUNT as f64).sqrt();
    assert!((actual - expected).abs() < allowed, "{actual} should be near {expected}");
}

#[test]
fn draws_have_the_right_moments() {
    let (g, random) = (Graph::new(), Random::seeded("random", 1));
    for dtype in [F16, BF16, F32, F64] {
        let uniform = values(random.uniform(&g, dtype, [COUNT]));
        assert!(uniform.iter().all(|sample| (0.0..1.0).contains(sample)));
        assert_mean(moment(&uniform, 1), 0.5, 1.0 / 12.0);
        assert_mean(moment(&uniform, 2), 1.0 / 3.0, 4.0 / 45.0);
        let normal = values(random.normal(&g, dtype, [COUNT]));
        for (power, expected, variance) in [(1, 0.0, 1.0), (2, 1.0, 2.0), (4, 3.0, 96.0)] {
            assert_mean(moment(&normal, power), expected, variance);
        }
    }
    assert_mean(moment(&values(random.bernoulli(g.full(F32, [COUNT], 0.2))), 1), 0.2, 0.16);
    assert_is(random.bernoulli(vector(&g, &[0.0, 1.0])), &[2], &[0, 1]);
}

/// Holds how often each of `0, 1, …` comes against its probability. Nothing else may come.
#[track_caller]
fn assert_shares(samples: &[f64], shares: &[f64]) {
    assert!(samples.iter().all(|&own| shares[own as usize] > 0.0));
    for (value, &share) in shares.iter().enumerate() {
        let count = samples.iter().filter(|&&own| own == value as f64).count();
        // One draw of a rare value is no surprise.
        assert_mean(count as f64 / COUNT as f64, share, share * (1.0 - share) + 1e-4);
    }
}

#[test]
fn binomial_draws_have_the_exact_distribution() {
    let (g, random) = (Graph::new(), Random::seeded("random", 1));
    let cases = [(1, 0.3), (2, 0.5), (3, 0.9), (6, 0.25), (21, 0.6), (500, 0.01)];
    for (count, p) in cases {
        let next = |&(k, share): &(i32, f64)| {
            (k < count.min(40))
                .then(|| (k + 1, share * f64::from(count - k) / f64::from(k + 1) * p / (1.0 - p)))
        };
        let shares = std::iter::successors(Some((0, f64::powi(1.0 - p, count))), next);
        let draws = random.binomial(count, g.full(F64, [COUNT], p));
        assert_shares(&values(draws), &Vec::from_iter(shares.map(|(_, share)| share)));
    }
    let edges = random.binomial(vector(&g, &[0u8, 9, 200]), vector(&g, &[0f32, 1.]).unsqueeze(1));
    assert_is(edges, &[2, 3], &[0, 0, 0, 0, 9, 200]);
    assert_says(random.binomial(-1, g.scalar(F32, 0.5)).eval(), &["binomial", "count -1"]);
}

#[test]
fn binomial_draws_of_many_trials_are_near_normal() {
    let (g, random) = (Graph::new(), Random::seeded("random", 2));
    let draws = random.binomial(1_000_000, g.full(F64, [COUNT], 0.2));
    let standard = values((draws.cast(F64) - 2e5) / 400);
    for (power, expected, variance) in [(1, 0., 1.), (2, 1., 2.), (3, 0., 15.), (4, 3., 96.)] {
        assert_mean(moment(&standard, power), expected, variance);
    }
}

#[test]
fn categorical_draws_follow_the_softmax() {
    let (g, random) = (Graph::new(), Random::seeded("random", 1));
    let shares = [0.0, 0.5, 0.125, 0.0, 0.375, 0.0];
    let logits = vector(&g, &shares).log() + 1000;
    assert_shares(&values(random.categorical(logits.broadcast_to([COUNT, 6]))), &shares);
    assert_shares(&values(random.categorical_many(logits.cast(F32), COUNT)), &shares);
    assert_is(random.categorical(logits.slice(0, ..2)), &[], &[1]);
    for bad in [f64::NAN, f64::NEG_INFINITY] {
        let drawn = random.categorical(vector(&g, &[bad; 2]));
        assert_says(drawn.eval(), &["categorical", "no distribution"]);
    }
}

#[test]
fn draws_steps_seeds_and_iterations_are_independent() {
    let (g, random) = (Graph::new(), Random::seeded("random", 1));
    let from = |random: &Random| random.uniform(&g, F64, [COUNT]) - 0.5;
    let (_, nested) = g.scan(&[], &[g.arange(2)], |_, _| {
        g.scan(&[], &[g.arange(2)], |_, _| (vec![], vec![from(&random)]))
    });
    let first = [g.size(0), from(&random), from(&random)];
    let shift = |now: &[_]| {
        let now: &[Var] = now;
        vec![now[0] + 1, now[2], from(&random)]
    };
    let looped = g.while_loop(&first, |now| now[0].less(2), shift);
    let other = from(&Random::seeded("other", 2));
    let all = [first[1], first[2], other, looped[1], looped[2], nested[0].flatten(0)];
    let mut step = program(&[], &[g.concat(0, &all)]);
    let samples = [0, 1].map(|_| run(&mut step, []).unwrap().cast_to_vec::<f64>()).concat();

    let draws: Vec<_> = samples.chunks(COUNT).collect();
    for (index, a) in draws.iter().enumerate() {
        let shifted = &a[1..];
        for b in draws[..index].iter().chain([&shifted]) {
            let products: Vec<_> = a.iter().zip(*b).map(|(a, b)| a * b).collect();
            assert_mean(moment(&products, 1), 0.0, 1.0 / 144.0);
        }
    }
}

#[test]
fn restoring_the_state_repeats_a_step() {
    let (g, random) = (Graph::new(), Random::seeded("random", 9));
    let mut step = program(&[], &[random.normal(&g, F32, [8]) + random.uniform(&g, F32, [8])]);
    let first = run(&mut step, []).unwrap();
    let saved = random.state().get().unwrap();
    assert_eq!(saved.cast_to_vec::<u64>(), [9, 1]);
    let second = run(&mut step, []).unwrap();
    assert_ne!(first, second);
    random.state().set(saved).unwrap();
    assert_eq!(run(&mut step, []).unwrap(), second);
}

#[test]
fn dropout_draws_only_in_training() {
    let (g, random) = (Graph::new(), Random::seeded("random", 3));
    let x = g.full(F64, [COUNT], 1);
    let y = x.dropout(0.25, &random);
    assert_eq!(values(y), [1.0; COUNT]);
    assert_eq!(random.state().get().unwrap().cast_to_vec::<u64>(), [3, 0]);
    let outputs = [y, y.sum(..).grad([x])[0]];
    let [y, gradient] =
        g.compile([], outputs).training(true).on(Interpreter).unwrap().run([]).unwrap();
    assert_mean(moment(&y.cast_to_vec(), 1), 1.0, 1.0 / 3.0);
    assert_eq!(y, gradient);
}
