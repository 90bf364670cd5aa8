use seafan::prelude::*;

use super::pytorch::{assert_near, fill, noise};
use crate::{assert_fails, evaluate, on_each_device};

/// Two causal layers, each with its cache.
struct Decoder {
    weights: Weights,
    layers: [(MultiHeadAttention, KvCache); 2],
}

impl Decoder {
    fn new(capacity: usize) -> Decoder {
        let weights = Weights::seeded(0);
        let layers = [0, 1].map(|name| {
            let attention = MultiHeadAttention::new(&weights.at(name), 8, 2).causal();
            let cache = attention.cache(2, capacity);
            (attention, cache)
        });
        fill(&weights).unwrap();
        Decoder { weights, layers }
    }

    fn compile(&self, device: &dyn Device) -> Result<Program> {
        let g = Graph::new();
        let x = g.input("x", F32, shape!["batch", "steps", 8]);
        let layers = self.layers.iter();
        let y = layers.fold(x, |x, (layer, cache)| x + layer.decode(x, cache, Attention::new()));
        g.compile([x], [y]).on(device)
    }

    /// Decodes some steps of one sequence, and compares with attention over all of it at once.
    fn check(&self, step: &mut Program, steps: std::ops::Range<isize>) -> Result<()> {
        let g = Graph::new();
        let x = g.constant(noise(F32, [2, steps.end.max(120) as usize, 8], 0));
        let y = self.layers.iter().fold(x, |x, (layer, _)| x + layer.forward(x));
        let [x, y] = evaluate(&Cpu::default(), [x, y].map(|all| all.slice(1, steps.clone())))?;
        let [decoded] = step.run([&x])?;
        assert_near(&decoded.cast_to_vec(), &y.cast_to_vec(), 1e-5);
        Ok(())
    }
}

#[test]
fn decoding_in_pieces_equals_causal_attention() -> Result<()> {
    on_each_device(|device| {
        let decoder = Decoder::new(120);
        let mut step = decoder.compile(device)?;
        for steps in [0..5, 5..6, 6..7, 7..7, 7..9, 9..110, 110..111, 111..119, 119..120] {
            decoder.check(&mut step, steps.clone())?;
            assert_eq!(decoder.layers[1].1.length()?, steps.end as usize);
        }
        Ok(())
    })
}

#[test]
fn a_step_past_the_capacity_fails_and_changes_nothing() -> Result<()> {
    on_each_device(|device| {
        let decoder = Decoder::new(6);
        let mut step = decoder.compile(device)?;
        decoder.check(&mut step, 0..4)?;
        let problem = "key-value cache position 6 is out of range for size 6";
        assert_fails(step.run::<1, 1>([&noise(F32, [2, 3, 8], 9)]), &[problem]);
        assert_fails(step.run::<1, 1>([&noise(F32, [1, 1, 8], 9)]), &["in `0`"]);
        decoder.check(&mut step, 4..6)?;
        assert_fails(step.run::<1, 1>([&noise(F32, [2, 1, 8], 9)]), &[problem]);
        Ok(())
    })
}

#[test]
fn a_reset_forgets_even_nan() -> Result<()> {
    on_each_device(|device| {
        let decoder = Decoder::new(6);
        let mut step = decoder.compile(device)?;
        let [_] = step.run([&Tensor::new([2, 5, 8], [f32::NAN; 80])?])?;
        decoder.layers.iter().try_for_each(|(_, cache)| cache.reset())?;
        decoder.check(&mut step, 0..1)?;
        decoder.check(&mut step, 1..3)
    })
}

#[test]
fn the_cache_is_written_in_place_and_is_not_among_the_weights() -> Result<()> {
    let decoder = Decoder::new(4096);
    let mut step = decoder.compile(&Cpu::default().threads(2))?;
    for steps in [0..1, 1..3] {
        decoder.check(&mut step, steps)?;
        let (report, keys_bytes) = (step.report().unwrap(), 2 * 4096 * 8 * 4);
        assert!(report.arena_bytes < keys_bytes && report.interpreted_steps() == 0, "{report}");
    }
    assert!(decoder.weights.entries().iter().all(|entry| !entry.name.contains("cache")));
    Ok(())
}

/// Two heads of queries share one of keys, and a mask hides the first key from the others.
#[test]
fn a_block_of_ones_own_has_masks_shared_keys_and_gradients() -> Result<()> {
    on_each_device(|device| {
        for added in [false, true] {
            let (cache, g) = (KvCache::new(&Weights::seeded(0), [1, 7, 3]), Graph::new());
            let [q, k, v] = [(2, 0), (1, 1), (1, 2)]
                .map(|(heads, phase)| g.constant(noise(F32, [heads, 5, 3], phase)));
            let options = |keys: usize| {
                let seen = g.arange(keys).greater(0) | g.arange(5).unsqueeze(1).equal(0);
                let mask = if added { seen.select(g.scalar(F32, 0.5), -2.0) } else { seen };
                Attention::new().scale(3.0).mask(mask)
            };
            let both =
                [cache.attention(q, k, v, options(7)), q.attention(k, v, options(5).causal())];
            let [actual, expected] = both.map(|y| {
                let [for_q, for_k, for_v] = y.sin().sum(..).grad([q, k, v]);
                evaluate(device, [y, for_q, for_k, for_v])
            });
            for (actual, expected) in actual?.iter().zip(expected?) {
                assert_near(&actual.cast_to_vec(), &expected.cast_to_vec(), 1e-5);
            }
            assert_eq!(evaluate(device, [cache.positions(&g, 2)])?[0].cast_to_vec::<i64>(), [5, 6]);
        }
        Ok(())
    })
}

#[test]
fn misuse_is_an_error() {
    let (weights, g) = (Weights::seeded(0).at("block"), Graph::new());
    let (cache, x) = (KvCache::new(&weights, [9, 4]), g.input("x", F32, [2, 4]));
    let attend = |cache: &KvCache, x| cache.attention(x, x, x, Attention::new());
    let twice = attend(&cache, attend(&cache, x));
    assert_fails(g.compile([x], [twice]).on(Interpreter), &["`block.cache.", "only once"]);
    assert_fails(attend(&cache, x.t()).check(), &["the keys must have shape [4, 4]"]);
    assert_fails(attend(&cache, x.sum(0)).check(), &["matrices"]);
    let empty = KvCache::new(&weights, [0, 4]);
    assert_fails(attend(&empty, x).check(), &["[.., capacity, width]", "cache.rs"]);
    assert_fails(empty.reset(), &["in `block`"]);
}

#[test]
fn a_single_query_agrees_with_the_interpreter_on_ragged_sizes() -> Result<()> {
    let sizes = [(1, 1, 1, 0), (7, 3, 20, 2), (50, 37, 64, 33), (130, 64, 17, 200), (9, 4, 4, -1)];
    for (keys, width, value_width, last) in sizes {
        let g = Graph::new();
        let [q, k, v] = [[3, 1, width], [3, keys, width], [3, keys, value_width]]
            .map(|shape| g.input(&format!("x{}", g.node_count()), F32, shape));
        let inputs = [q, k, v].map(|x| noise(F32, x.shape().sizes().unwrap(), x.value().node()));
        let (plain, added) =
            (Attention::new().up_to(g.full(I32, [1], last)), g.constant(noise(F32, [keys], 9)));
        let holes = (g.arange(keys) % 3).not_equal(1);
        for options in [plain, plain.mask(added), plain.mask(holes), plain.causal()] {
            let y = q.attention(k, v, options);
            let [compiled, expected] =
                [&Cpu::default() as &dyn Device, &Interpreter].map(|device| {
                    let mut program = g.compile([q, k, v], [y.is_nan().select(9, y)]).on(device)?;
                    program.run([&inputs[0], &inputs[1], &inputs[2]]).map(|[y]| y.cast_to_vec())
                });
            assert_near(&compiled?, &expected?, 1e-5);
        }
    }
    Ok(())
}
