//! Times single operations for `bench/sweep.py`, which has PyTorch's form of each.
//!
//! Each line of its input is `NAME SECONDS GRADIENT TRANSPOSED SIZE..`. It answers with the median
//! milliseconds, and the sum of the results' magnitudes. With 0 seconds it prints a profile too.

use std::time::Instant;

use seafan::graph::primitives::Combine;
use seafan::prelude::*;
use seafan::tensor::DType::{BF16, F16, F64, I64};

/// `x` and `y` are floats of one shape, and `at` has positions along their last axis.
#[rustfmt::skip]
fn operation<'g>(name: &str, [x, y, at]: [Var<'g>; 3], random: &Random) -> Var<'g> {
    let (g, first) = (x.graph(), y.slice(0, ..1).squeeze(0));
    let (row, line) = (first, at.slice(0, ..1).squeeze(0));
    let channels = first.slice(1, ..1).slice(2, ..1).flatten(0);
    let filter = first.slice(1, ..3).slice(2, ..3).broadcast_to([x.dim(1), x.dim(1), 3.into(), 3.into()]);
    let larger = [x.dim(-2) * 3 / 2, x.dim(-1) * 3 / 2];
    // Matrices that are far from singular, the second with its singular values apart.
    let (eye, noise) = (g.eye(F32, x.dim(-1)), (x * x * 99_999).sin());
    let ladder = (g.arange(x.dim(-1)) + 9).cast(F32) * 4;
    let (dominant, graded) = (x / x.dim(-1) + eye, noise + eye * ladder);
    match name {
        "sqrt" => x.sqrt(),
        "rsqrt" => x.rsqrt(),
        "reciprocal" => x.reciprocal(),
        "square" => x.square(),
        "abs" => x.abs(),
        "sign" => x.sign(),
        "floor" => x.floor(),
        "ceil" => x.ceil(),
        "round" => x.round(),
        "exp" => x.exp(),
        "expm1" => x.expm1(),
        "log" => x.log(),
        "log2" => x.log2(),
        "log10" => x.log10(),
        "log1p" => x.log1p(),
        "erf" => x.erf(),
        "sin" => x.sin(),
        "cos" => x.cos(),
        "tan" => x.tan(),
        "asin" => x.asin(),
        "acos" => x.acos(),
        "atan" => x.atan(),
        "sinh" => x.sinh(),
        "cosh" => x.cosh(),
        "tanh" => x.tanh(),
        "asinh" => x.asinh(),
        "atanh" => x.atanh(),
        "sigmoid" => x.sigmoid(),
        "relu" => x.relu(),
        "add" => x + y,
        "subtract" => x - y,
        "multiply" => x * y,
        "divide" => x / y,
        "remainder" => x % y,
        "modulo" => x.modulo(y),
        "pow" => x.pow(y),
        "cbrt" => x.cbrt(),
        "atan2" => x.atan2(y),
        "acosh" => (x + 1).acosh(),
        "maximum" => x.maximum(y),
        "clamp" => x.clamp(0.2, 0.7),
        "less" => x.less(y),
        "is_finite" => x.is_finite(),
        "select" => x.less(y).select(x, y),
        "bits" => (at ^ 5) >> 1,
        "integer_divide" => at / 7,
        "to_integer" => (x * 99).cast(I64),
        "to_f16" => x.cast(F16),
        "to_bf16" => x.cast(BF16),
        "exp_f64" => x.cast(F64).exp(),
        "sin_f64" => x.cast(F64).sin(),
        "leaky_relu" => (x - 0.5).leaky_relu(0.1),
        "elu" => (x - 0.5).elu(1.0),
        "gelu" => x.gelu(),
        "tanh_gelu" => x.tanh_gelu(),
        "silu" => x.silu(),
        "mish" => x.mish(),
        "hard_sigmoid" => x.hard_sigmoid(1.0 / 6.0, 0.5),
        "hard_swish" => x.hard_swish(),
        "softplus" => x.softplus(),
        "softmax" => x.softmax(1),
        "log_softmax" => x.log_softmax(1),
        "sum" => x.sum(1),
        "sum_all" => x.sum(..),
        "product" => (x + 0.535).product(1),
        "mean" => x.mean(1),
        "max" => x.max(1),
        "argmax" => x.argmax(1),
        "logsumexp" => x.logsumexp(1),
        "variance" => x.variance(1),
        "std" => x.std(1),
        "norm" => x.norm(2, 1),
        "unit_norm" => x.unit_norm(2, 1),
        "cumsum" => x.cumsum(1),
        "cumprod" => (x + 0.535).cumprod(1),
        "sort" => x.sort(1),
        "argsort" => x.argsort(1),
        "top_k" => x.top_k(1, 10)[0],
        "matmul" => x.matmul(y.t()),
        "matrix_by_vector" => x.matmul(row),
        "outer" => row.outer(row),
        "dots" => g.einsum("ij,ij->i", &[x, y]),
        "diagonal" => x.diagonal(),
        "embed_diagonal" => row.embed_diagonal(0),
        "trace" => x.trace(),
        "tril" => x.tril(0),
        "transpose" => x.t(),
        "slice" => x.slice(1, ..-3).slice(1, 3..),
        "flip" => x.flip(1),
        "pad" => x.pad([(1, 1), (2, 2)], 0),
        "repeat" => x.repeat(1, 2),
        "tile" => x.tile([2, 2]),
        "concat" => g.concat(1, &[x, y]),
        "stack" => g.stack(2, &[x, y]),
        "take_rows" => x.take(0, line),
        "take_columns" => x.take(1, line),
        "gather" => x.gather(1, at),
        "gather_down" => x.gather(0, at),
        "scatter" => x.scatter(1, at, y),
        "scatter_add" => x.scatter_add(1, at, y),
        "scatter_max" => x.scatter_with(Some(Combine::Max), 1, at, y),
        "one_hot" => line.one_hot(x.dim(1), I64),
        "filter" => x.filter(y.less(0.5)),
        "nonzero" => x.less(0.5).nonzero(),
        "layer_norm" => x.layer_norm(row, row, 1e-5),
        "rms_norm" => x.rms_norm(1, row, 1e-5),
        "dropout" => x.dropout(0.1, random),
        "uniform" => random.uniform(g, F32, x.shape()),
        "normal" => random.normal(g, F32, x.shape()),
        "bernoulli" => random.bernoulli(x),
        "binomial" => random.binomial(at, x),
        "categorical" => random.categorical(x),
        "categorical_many" => random.categorical_many(x, 64),
        "conv" => x.conv(filter, &Convolution::new()),
        "conv_transpose" => x.conv_transpose(filter, &Convolution::new().stride(2), 0),
        "max_pool" => x.max_pool(2),
        "average_pool" => x.average_pool(2),
        "norm_pool" => x.norm_pool(2, 2),
        "global_mean" => x.mean([2, 3]),
        "im2col" => x.im2col([3, 3], &Convolution::new()),
        "upsample" => x.upsample(2),
        "resize_nearest" => x.resize_nearest(larger, Sampling::Asymmetric),
        "resize_bilinear" => x.resize_bilinear(larger, Sampling::HalfPixel),
        "group_norm" => x.group_norm(4, channels, channels, 1e-5),
        "batch_norm" => x.batch_norm_by_batch(channels, channels, 1e-5)[0],
        "attention" => x.attention(y, y, Attention::new()),
        "tiny_products" => x.matmul(y),
        "solve" => dominant.solve(y),
        "solve_vector" => dominant.solve(y.slice(-1, ..1)),
        "solve_lower" => dominant.solve_lower(y),
        "solve_lower_vector" => dominant.solve_lower(y.slice(-1, ..1)),
        "inverse" => dominant.inverse(),
        "determinant" => dominant.determinant(),
        "log_determinant" => (dominant * 2).log_determinant()[1],
        "cholesky" => (dominant + dominant.t()).cholesky(),
        "cholesky_f64" => (dominant + dominant.t()).cast(F64).cholesky(),
        "lu" => dominant.lu()[1].abs() + dominant.lu()[2].abs(),
        "qr" => dominant.qr()[0].abs() + dominant.qr()[1].abs(),
        "eigenvalues" => (graded + graded.t()).eigh()[0],
        "eigh" => (graded + graded.t()).eigh()[1].square() * y,
        "eigh_f64" => (graded + graded.t()).cast(F64).eigh()[1].square() * y.cast(F64),
        "singular_values" => graded.singular_values(),
        "svd" => (graded.svd()[0].square() + graded.svd()[2].square()) * y,
        "tall_qr" => noise.qr()[0].square() * y,
        "tall_svd" => (noise * ladder).svd()[0].square() * y,
        "least_squares" => noise.least_squares(y.slice(-1, ..1)),
        "fft" => g.stack(-1, &[x, y]).fft(-1),
        "ifft" => g.stack(-1, &[x, y]).ifft(-1),
        "fft2" => g.stack(-1, &[x, y]).fft([0, 1]),
        "rfft" => x.rfft(-1),
        "rfft2" => x.rfft([0, 1]),
        "irfft" => g.stack(-1, &[x, y]).irfft(-1, x.dim(-1) * 2 - 2),
        "stft" => x.stft(g.hann_window(F32, 400), 160),
        "istft" => x.stft(g.hann_window(F32, 400), 160).istft(g.hann_window(F32, 400), 160, x.dim(-1)),
        "non_max_suppression" => g.concat(1, &[x * 9, x * 9 + y]).non_max_suppression(x.sum(1), Suppression::new(0.5)),
        _ => panic!("there is no case `{name}`"),
    }
}

/// With `transposed`, the last two axes lie the other way in memory.
fn time(
    name: &str,
    seconds: f64,
    [gradient, transposed]: [bool; 2],
    shape: &[usize],
) -> Result<[f64; 2]> {
    let spread =
        |step: f64| Tensor::from_fn(shape, |at| ((at as f64 * step).fract() * 0.9 + 0.05) as f32);
    let width = shape[shape.len() - 1];
    let positions = Tensor::from_fn(shape, |at| ((at * 7919 + at / width * 101) % width) as i64)?;
    let given = [spread(0.618_033_988_7)?, spread(0.414_213_562_3)?, positions];
    let (g, random) = (Graph::new(), Random::seeded("random", 0));
    let inputs = [0, 1, 2].map(|at| g.input(["x", "y", "at"][at], given[at].dtype(), shape));
    let [x, y, at] = inputs.map(|own| if transposed { own.t() } else { own });
    let mut outputs = vec![operation(name, [x, y, at], &random)];
    if gradient {
        let all = outputs[0].vjp(outputs[0], &inputs[..2]).into_iter();
        outputs.extend(all.filter(|own| own.as_uniform().is_none()));
    }
    let mut program = g.compile(inputs, outputs).training(true).on(Cpu::default())?;
    let (views, start, mut times) =
        (given.each_ref().map(Tensor::view), Instant::now(), Vec::new());
    while times.len() < 5 || start.elapsed().as_secs_f64() < seconds {
        let before = Instant::now();
        program.run_all(&views)?;
        times.push(1e3 * before.elapsed().as_secs_f64());
    }
    if seconds == 0.0 {
        eprintln!("{}", program.profile(&views, 100)?);
    }
    times.sort_by(f64::total_cmp);
    let results = program.run_all(&views)?.iter().flat_map(Tensor::cast_to_vec::<f64>);
    Ok([times[times.len() / 2], results.map(f64::abs).sum()])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for line in std::io::stdin().lines() {
        let line = line?;
        let [name, seconds, gradient, transposed, sizes @ ..] =
            &Vec::from_iter(line.split(' '))[..]
        else {
            return Err(format!("`{line}` is no case").into());
        };
        let shape = sizes.iter().map(|size| size.parse()).collect::<Result<Vec<_>, _>>()?;
        let [ms, sum] =
            time(name, seconds.parse()?, [gradient, transposed].map(|own| *own == "True"), &shape)?;
        println!("{ms} {sum}");
    }
    Ok(())
}
