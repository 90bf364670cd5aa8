//! Each result of Winograd's method is held to a bound from its own terms, whatever lies near it.

use fastrand::Rng;
use seafan_kernels::contraction::{Convolution, Format};
use seafan_kernels::{Level, WindowAxis};
use seafan_tensor::Layout;

use crate::convolution::definition;
use crate::harness::{addition, check_addition, check_simple_epilogue, pack, run};
use crate::seeds::seeds;

/// The error allowed, as a share of the sum of the terms' magnitudes: anywhere, and with operands
/// that are alike throughout.
const WORST: f64 = 2e-4;
const ORDINARY: f64 = 4e-6;

/// The value at `[image, row, column, channel]`, or at `[output, input, row, column]`.
type Pattern = (&'static str, fn(&mut Rng, [usize; 4]) -> f64);

fn any(rng: &mut Rng) -> f64 {
    rng.f64() + rng.f64() - 1.0
}

fn whole(rng: &mut Rng) -> f64 {
    rng.i8(-9..=9).into()
}

/// `value` where the condition holds, and 1 elsewhere.
fn times(condition: bool, value: f64) -> f64 {
    if condition { value } else { 1.0 }
}

fn in_patch([_, row, column, _]: [usize; 4]) -> bool {
    (2..7).contains(&row) && (3..7).contains(&column)
}

const ANY: Pattern = ("any", |rng, _| any(rng));
const RECTIFIED: Pattern = ("rectified", |rng, _| any(rng).max(0.0));
const HOLE: Pattern = ("a hole", |rng, at| any(rng) * times(in_patch(at), 0.0));
const MASK: Pattern = ("a mask", |_, at| times(in_patch(at), 0.0));
const WHOLE: Pattern = ("whole", |rng, _| whole(rng));
const NINTH: Pattern = ("a ninth", |_, _| 1.0 / 9.0);

const IMAGES: &[Pattern] = &[
    ANY,
    RECTIFIED,
    MASK,
    WHOLE,
    ("sparse", |rng, _| any(rng) * times(rng.u8(..) > 2, 0.0)),
    HOLE,
    ("a hole in one channel", |rng, at| any(rng) * times(in_patch(at) && at[3] == 5, 0.0)),
    ("a faint patch", |rng, at| any(rng) * times(in_patch(at), 1e-3)),
    ("a subnormal patch", |rng, at| any(rng) * times(in_patch(at), 1e-41)),
    ("tiny, with a hole", |rng, at| any(rng) * times(in_patch(at), 0.0) * 1e-41),
    ("a bright column", |rng, at| rng.f64() * times(at[2] == 6, 200.0)),
    ("a huge column", |rng, at| any(rng) * times(at[2] == 6, 3e6)),
    ("a huge channel", |rng, at| any(rng) * times(at[3] == 6, 1e7)),
    ("a huge image", |rng, at| any(rng) * times(at[0] == 1, 1e9)),
    ("a huge corner", |rng, at| any(rng) * times(at[..3] == [0, 0, 0], 1e8)),
    ("no data", |rng, at| if at[1..3] == [4, 7] { -99999.9 } else { any(rng) }),
    ("nearly infinite", |rng, at| if at[1..] == [5, 6, 7] { 3e38 } else { any(rng) }),
    ("not finite", |rng, at| match at {
        [0, 3, 4, 5] => f64::INFINITY,
        [1, 8, 0, 20] => f64::NAN,
        _ => any(rng),
    }),
    ("whole in a patch", |rng, at| if in_patch(at) { whole(rng) } else { 9.0 * any(rng) }),
    ("whole in an image", |rng, at| if at[0] == 1 { whole(rng) } else { any(rng) }),
    ("whole in a channel", |rng, at| if at[3] == 5 { whole(rng) } else { any(rng) }),
    ("sixteenths", |rng, _| whole(rng) / 16.0),
];

const FILTERS: &[Pattern] = &[
    ANY,
    WHOLE,
    NINTH,
    ("positive", |rng, _| rng.f64()),
    ("sparse", |rng, _| any(rng) * times(rng.u8(..) > 20, 0.0)),
    ("a zero output", |rng, at| any(rng) * times(at[0] == 3, 0.0)),
    ("one tap", |rng, at| any(rng) * times(at[2..] != [0, 2], 0.0)),
    ("diagonal", |rng, at| any(rng) * times(at[0] != at[1], 0.0)),
    ("a huge tap", |rng, at| any(rng) * times(at[2..] == [2, 0], 1e6)),
    ("tiny", |rng, _| any(rng) * 1e-30),
    ("differences", |_, [output, input, row, column]| {
        times(input % 2 == 1, -1.0) * ((1 + output + input / 2 * 9 + row * 3 + column) as f64).sin()
    }),
    ("one output counts", |rng, at| if at[0] == 17 { times(at[1] != 5, 0.0) } else { any(rng) }),
    ("infinite", |rng, at| if at == [2, 3, 0, 1] { f64::INFINITY } else { any(rng) }),
];

/// From the batch, height, width, inputs, outputs, and the padding before and after.
pub fn layer(
    [batch, height, width, inputs, outputs, pad_before, after]: [usize; 7],
) -> Convolution {
    let axis = |input| {
        let output = pad_before + input + after - 2;
        WindowAxis { input, output, taps: 3, stride: 1, dilation: 1, pad_before }
    };
    let axes = vec![axis(height), axis(width)];
    let layer = Convolution { format: Format::F32, batch, groups: 1, inputs, outputs, axes };
    let kernels = [layer.forward(Level::best(), None), layer.filter_gradient(Level::best())];
    assert!(kernels.iter().all(|kernel| kernel.describe().starts_with("Winograd")), "{layer:?}");
    layer
}

/// Layers with ragged edges, which between them take every way of sharing the work.
pub const LAYERS: [[usize; 7]; 7] = [
    [2, 18, 18, 100, 130, 1, 1],
    [2, 23, 30, 33, 47, 1, 1],
    [3, 19, 17, 40, 70, 0, 0],
    [17, 8, 8, 64, 64, 1, 1],
    [1, 30, 33, 34, 80, 2, 0],
    [2, 26, 21, 32, 35, 4, 3],
    [70, 3, 11, 36, 32, 1, 1],
];

/// `x`, `w` and `dy`, rounded to `f32`.
fn operands(rng: &mut Rng, layer: &Convolution, patterns: [Pattern; 3]) -> [Vec<f64>; 3] {
    let Convolution { batch, inputs, outputs, ref axes, .. } = *layer;
    let shapes = [
        [batch, axes[0].input, axes[1].input, inputs],
        [outputs, inputs, 3, 3],
        [batch, axes[0].output, axes[1].output, outputs],
    ];
    [0, 1, 2].map(|at| {
        let [a, b, c, d] = shapes[at];
        let places = (0..a * b * c * d).map(|n| [n / d / c / b, n / d / c % b, n / d % c, n % d]);
        places.map(|place| (patterns[at].1(rng, place) as f32).into()).collect()
    })
}

/// The filter, packed for the convolution and for its input gradient.
fn packed(layer: &Convolution, level: Level, w: &[f64]) -> [Vec<f64>; 2] {
    let taps = layer.axes.iter().map(|axis| axis.taps);
    let shape: Vec<_> = [layer.outputs, layer.inputs].into_iter().chain(taps).collect();
    let filter = Layout::contiguous(&shape);
    [layer.forward_packer(level, &filter), layer.input_gradient_packer(level, &filter)]
        .map(|packer| pack(&packer, Format::F32, w))
}

/// `y`, `dx` and `dw`.
fn results(layer: &Convolution, level: Level, [x, w, dy]: &[Vec<f64>; 3]) -> [Vec<f64>; 3] {
    let [forward, backward] = packed(layer, level, w);
    [
        run(&layer.forward(level, None), Format::F32, &[x, &forward], dy.len()),
        run(&layer.input_gradient(level, None), Format::F32, &[dy, &backward], x.len()),
        run(&layer.filter_gradient(level), Format::F32, &[x, dy], w.len()),
    ]
}

fn check(rng: &mut Rng, layer: &Convolution, patterns: [Pattern; 3], share: f64) {
    let operands = operands(rng, layer, patterns);
    let sums = |of: fn(f64) -> f64| {
        let [x, w, dy] = operands.each_ref().map(|all| Vec::from_iter(all.iter().copied().map(of)));
        definition(layer, &x, &w, &dy)
    };
    let (expected, magnitudes) = (sums(|value| value), sums(f64::abs));
    // These equal the magnitudes only where every term is a product of sixteenths.
    let sixteenths = sums(|value| (value.abs() * 16.0).floor() / 16.0);
    for level in Level::available() {
        for (role, actual) in results(layer, level, &operands).into_iter().enumerate() {
            for (at, actual) in actual.into_iter().enumerate() {
                let (expected, terms) = (expected[role][at], magnitudes[role][at]);
                let is_exact = terms == sixteenths[role][at] && terms < 65536.0;
                let is_right = match () {
                    _ if expected.is_nan() => actual.is_nan(),
                    _ if expected.is_infinite() => actual == expected,
                    _ if is_exact => actual == expected,
                    _ if terms > f32::MAX.into() => true,
                    // Each term may lose half of the least subnormal number.
                    _ => (actual - expected).abs() <= share * terms + 1e-42,
                };
                assert!(
                    is_right,
                    "{level}: {}[{at}] is {actual:e}, not {expected:e}, of terms {terms:e}: {:?} {layer:?}",
                    ["y", "dx", "dw"][role],
                    patterns.map(|pattern| pattern.0),
                );
            }
        }
    }
}

#[test]
fn winograd_heeds_only_each_results_own_terms() {
    let (mut rng, layer) = (Rng::with_seed(1), layer([2, 12, 11, 34, 36, 1, 1]));
    for &image in IMAGES {
        check(&mut rng, &layer, [image, ANY, ANY], WORST);
        check(&mut rng, &layer, [RECTIFIED, ANY, image], WORST);
        check(&mut rng, &layer, [image, WHOLE, image], WORST);
    }
    for &filter in FILTERS {
        check(&mut rng, &layer, [RECTIFIED, filter, HOLE], WORST);
    }
    for mut rng in seeds(40) {
        let patterns = [IMAGES, FILTERS, IMAGES].map(|all| *rng.choice(all).unwrap());
        check(&mut rng, &layer, patterns, WORST);
    }
}

#[test]
fn winograd_guards_every_block() {
    const SPECKLED: Pattern = ("speckled", |rng, _| any(rng) * times(rng.u16(..4000) == 0, 1e9));
    let mut rng = Rng::with_seed(2);
    for layer in LAYERS.map(layer) {
        check(&mut rng, &layer, [RECTIFIED, ANY, ANY], ORDINARY);
        check(&mut rng, &layer, [SPECKLED, ANY, SPECKLED], WORST);
    }
}

#[test]
fn winograd_finishes_direct_squares_like_the_others() {
    let (mut rng, level) = (Rng::with_seed(3), Level::best());
    for layer in LAYERS.map(layer) {
        let [x, w, dy] = operands(&mut rng, &layer, [HOLE, ANY, ANY]);
        let ([filter, _], shape) =
            (packed(&layer, level, &w), [dy.len() / layer.outputs, layer.outputs]);
        let make = |epilogue| layer.forward(level, epilogue);
        check_simple_epilogue(
            &mut rng,
            (level, Format::F32),
            make,
            [&x, &filter],
            (dy.len(), shape[1]),
        );
        let plain = run(&make(None), Format::F32, &[&x, &filter], dy.len());
        check_addition(
            &make(addition(level, Format::F32, shape)),
            Format::F32,
            [&x, &filter],
            &plain,
        );
    }
}

/// For each role, the share of the results whose bits are those of the direct method.
fn share_direct(patterns: [Pattern; 3], level: Level) -> [f64; 3] {
    let layer = layer([4, 16, 16, 32, 32, 1, 1]);
    let mut direct = layer.clone();
    direct.axes.insert(0, WindowAxis::plain(1));
    let operands = operands(&mut Rng::with_seed(4), &layer, patterns);
    let [own, direct] = [layer, direct].map(|layer| results(&layer, level, &operands));
    [0, 1, 2].map(|role| {
        let equal = own[role].iter().zip(&direct[role]).filter(|(own, direct)| own == direct);
        equal.count() as f64 / own[role].len() as f64
    })
}

#[test]
fn winograd_leaves_masks_to_the_direct_method() {
    for level in Level::available() {
        for patterns in [[MASK, NINTH, MASK], [MASK, ANY, MASK], [ANY, NINTH, WHOLE]] {
            assert_eq!(share_direct(patterns, level), [1.0; 3], "{level}");
        }
    }
}

#[test]
fn winograd_keeps_ordinary_operands() {
    const HALF: Pattern = ("f16", |rng, _| half::f16::from_f64(any(rng)).into());
    const FAINT: Pattern = ("faint", |rng, _| any(rng) * 1e-25);
    const DEAD: Pattern = ("dead", |rng, at| any(rng) * times(at[0] == 3 || at[3] == 3, 0.0));
    for level in Level::available() {
        for patterns in [[RECTIFIED, ANY, ANY], [RECTIFIED, HALF, FAINT], [DEAD; 3]] {
            // Some agree by chance, and zeros do.
            let shares = share_direct(patterns, level);
            assert!(shares.iter().all(|&share| share < 0.4), "{level} {shares:?}");
        }
    }
}
