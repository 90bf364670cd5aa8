"""PyTorch's form of each case of the example `sweep`, with a small shape and a large one for it."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
import torchvision

Operation = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
HANN = torch.hann_window(400)


def filter_from(y: torch.Tensor) -> torch.Tensor:
    return y[0, :, :3, :3].expand(y.shape[1], -1, -1, -1)


def noise(x: torch.Tensor) -> torch.Tensor:
    return (x * x * 99_999).sin()


def dominant(x: torch.Tensor) -> torch.Tensor:
    return x / x.shape[-1] + torch.eye(x.shape[-1])


def ladder(x: torch.Tensor) -> torch.Tensor:
    return 4 * (torch.arange(x.shape[-1]) + 9.0)


def graded(x: torch.Tensor) -> torch.Tensor:
    return noise(x) + ladder(x).diag()


def doubled(x: torch.Tensor) -> torch.Tensor:
    return x + x.mT


def spectra(x: torch.Tensor) -> torch.Tensor:
    return torch.stft(x, 400, 160, window=HANN, return_complex=True)


def method(name: str) -> Operation:
    return lambda x, y, at: getattr(x, name)()


METHODS = """sqrt rsqrt reciprocal square abs sign floor ceil round exp expm1 log log2 log10 log1p
    erf sin cos tan asin acos atan sinh cosh tanh asinh atanh sigmoid relu"""
ON_MATRICES: dict[str, Operation] = {name: method(name) for name in METHODS.split()} | {
    "add": lambda x, y, at: x + y,
    "subtract": lambda x, y, at: x - y,
    "multiply": lambda x, y, at: x * y,
    "divide": lambda x, y, at: x / y,
    "remainder": lambda x, y, at: x.fmod(y),
    "modulo": lambda x, y, at: x % y,
    "pow": lambda x, y, at: x**y,
    "cbrt": lambda x, y, at: x ** (1 / 3),
    "atan2": lambda x, y, at: x.atan2(y),
    "acosh": lambda x, y, at: (x + 1).acosh(),
    "maximum": lambda x, y, at: x.maximum(y),
    "clamp": lambda x, y, at: x.clamp(0.2, 0.7),
    "less": lambda x, y, at: x < y,
    "is_finite": lambda x, y, at: x.isfinite(),
    "select": lambda x, y, at: x.where(x < y, y),
    "bits": lambda x, y, at: (at ^ 5) >> 1,
    "integer_divide": lambda x, y, at: at // 7,
    "to_integer": lambda x, y, at: (x * 99).long(),
    "to_f16": lambda x, y, at: x.half(),
    "to_bf16": lambda x, y, at: x.bfloat16(),
    "exp_f64": lambda x, y, at: x.double().exp(),
    "sin_f64": lambda x, y, at: x.double().sin(),
    "leaky_relu": lambda x, y, at: F.leaky_relu(x - 0.5, 0.1),
    "elu": lambda x, y, at: F.elu(x - 0.5),
    "gelu": lambda x, y, at: F.gelu(x),
    "tanh_gelu": lambda x, y, at: F.gelu(x, approximate="tanh"),
    "silu": lambda x, y, at: F.silu(x),
    "mish": lambda x, y, at: F.mish(x),
    "hard_sigmoid": lambda x, y, at: F.hardsigmoid(x),
    "hard_swish": lambda x, y, at: F.hardswish(x),
    "softplus": lambda x, y, at: F.softplus(x),
    "softmax": lambda x, y, at: x.softmax(1),
    "log_softmax": lambda x, y, at: x.log_softmax(1),
    "sum": lambda x, y, at: x.sum(1),
    "sum_all": lambda x, y, at: x.sum(),
    "product": lambda x, y, at: (x + 0.535).prod(1),
    "mean": lambda x, y, at: x.mean(1),
    "max": lambda x, y, at: x.amax(1),
    "argmax": lambda x, y, at: x.argmax(1),
    "logsumexp": lambda x, y, at: x.logsumexp(1),
    "variance": lambda x, y, at: x.var(1, correction=0),
    "std": lambda x, y, at: x.std(1, correction=0),
    "norm": lambda x, y, at: x.norm(dim=1),
    "unit_norm": lambda x, y, at: F.normalize(x),
    "cumsum": lambda x, y, at: x.cumsum(1),
    "cumprod": lambda x, y, at: (x + 0.535).cumprod(1),
    "sort": lambda x, y, at: x.sort(1)[0],
    "argsort": lambda x, y, at: x.argsort(1),
    "top_k": lambda x, y, at: x.topk(10)[0],
    "matmul": lambda x, y, at: x @ y.T,
    "matrix_by_vector": lambda x, y, at: x @ y[0],
    "outer": lambda x, y, at: y[0].outer(y[0]),
    "dots": lambda x, y, at: torch.einsum("ij,ij->i", x, y),
    "diagonal": lambda x, y, at: x.diagonal(),
    "embed_diagonal": lambda x, y, at: y[0].diag_embed(),
    "trace": lambda x, y, at: x.trace(),
    "tril": lambda x, y, at: x.tril(),
    "transpose": lambda x, y, at: x.T.clone(),
    "slice": lambda x, y, at: x[:, 3:-3],
    "flip": lambda x, y, at: x.flip(1),
    "pad": lambda x, y, at: F.pad(x, (2, 2, 1, 1)),
    "repeat": lambda x, y, at: x.repeat_interleave(2, 1),
    "tile": lambda x, y, at: x.tile(2, 2),
    "concat": lambda x, y, at: torch.cat([x, y], 1),
    "stack": lambda x, y, at: torch.stack([x, y], 2),
    "take_rows": lambda x, y, at: x.index_select(0, at[0]),
    "take_columns": lambda x, y, at: x.index_select(1, at[0]),
    "gather": lambda x, y, at: x.gather(1, at),
    "gather_down": lambda x, y, at: x.gather(0, at),
    "scatter": lambda x, y, at: x.scatter(1, at, y),
    "scatter_add": lambda x, y, at: x.scatter_add(1, at, y),
    "scatter_max": lambda x, y, at: x.scatter_reduce(1, at, y, "amax"),
    "one_hot": lambda x, y, at: F.one_hot(at[0], x.shape[1]),
    "filter": lambda x, y, at: x[y < 0.5],
    "nonzero": lambda x, y, at: (x < 0.5).nonzero(),
    "layer_norm": lambda x, y, at: F.layer_norm(x, y[0].shape, y[0], y[0]),
    "rms_norm": lambda x, y, at: F.rms_norm(x, y[0].shape, y[0], 1e-5),
    "dropout": lambda x, y, at: F.dropout(x, 0.1),
    "uniform": lambda x, y, at: torch.rand(x.shape),
    "normal": lambda x, y, at: torch.randn(x.shape),
    "bernoulli": lambda x, y, at: x.detach().bernoulli(),
    "binomial": lambda x, y, at: torch.binomial(at.float(), x.detach()),
    "categorical": lambda x, y, at: x.softmax(1).multinomial(1),
    "categorical_many": lambda x, y, at: x.softmax(1).multinomial(64, True),
}
ON_IMAGES: dict[str, Operation] = {
    "conv": lambda x, y, at: F.conv2d(x, filter_from(y)),
    "conv_transpose": lambda x, y, at: F.conv_transpose2d(x, filter_from(y), stride=2),
    "max_pool": lambda x, y, at: F.max_pool2d(x, 2),
    "average_pool": lambda x, y, at: F.avg_pool2d(x, 2),
    "norm_pool": lambda x, y, at: F.lp_pool2d(x, 2, 2),
    "global_mean": lambda x, y, at: x.mean((2, 3)),
    "im2col": lambda x, y, at: F.unfold(x, 3),
    "upsample": lambda x, y, at: F.interpolate(x, scale_factor=2),
    "resize_nearest": lambda x, y, at: F.interpolate(x, scale_factor=1.5),
    "resize_bilinear": lambda x, y, at: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "group_norm": lambda x, y, at: F.group_norm(x, 4, y[0, :, 0, 0], y[0, :, 0, 0]),
    "batch_norm": lambda x, y, at: F.batch_norm(x, None, None, y[0, :, 0, 0], y[0, :, 0, 0], True),
    "attention": lambda x, y, at: F.scaled_dot_product_attention(x, y, y),
}
ON_STACKS: dict[str, Operation] = {
    "tiny_products": lambda x, y, at: x @ y,
}
ON_CORNERS: dict[str, Operation] = {
    "non_max_suppression": lambda x, y, at: torchvision.ops.nms(
        torch.cat([x * 9, x * 9 + y], 1), x.sum(1), 0.5
    ),
}
ON_SQUARES: dict[str, Operation] = {
    "solve": lambda x, y, at: torch.linalg.solve(dominant(x), y),
    "solve_vector": lambda x, y, at: torch.linalg.solve(dominant(x), y[..., :1]),
    "solve_lower": lambda x, y, at: torch.linalg.solve_triangular(dominant(x), y, upper=False),
    "solve_lower_vector": lambda x, y, at: torch.linalg.solve_triangular(
        dominant(x), y[..., :1], upper=False
    ),
    "inverse": lambda x, y, at: dominant(x).inverse(),
    "determinant": lambda x, y, at: dominant(x).det(),
    "log_determinant": lambda x, y, at: (dominant(x) * 2).slogdet()[1],
    "cholesky": lambda x, y, at: torch.linalg.cholesky(doubled(dominant(x))),
    "cholesky_f64": lambda x, y, at: torch.linalg.cholesky(doubled(dominant(x)).double()),
    "lu": lambda x, y, at: torch.add(*map(torch.abs, torch.linalg.lu(dominant(x))[1:])),
    "qr": lambda x, y, at: torch.add(*map(torch.abs, torch.linalg.qr(dominant(x)))),
    "eigenvalues": lambda x, y, at: torch.linalg.eigvalsh(doubled(graded(x))),
    "eigh": lambda x, y, at: torch.linalg.eigh(doubled(graded(x)))[1].square() * y,
    "eigh_f64": lambda x, y, at: torch.linalg.eigh(doubled(graded(x)).double())[1].square() * y,
    "singular_values": lambda x, y, at: torch.linalg.svdvals(graded(x)),
    "svd": lambda x, y, at: torch.add(*map(torch.square, torch.linalg.svd(graded(x))[::2])) * y,
}
ON_TALL: dict[str, Operation] = {
    "tall_qr": lambda x, y, at: torch.linalg.qr(noise(x))[0].square() * y,
    "tall_svd": lambda x, y, at: torch.linalg.svd(noise(x) * ladder(x), False)[0].square() * y,
    "least_squares": lambda x, y, at: torch.linalg.lstsq(noise(x), y[..., :1], driver="gels")[0],
}
ON_SIGNALS: dict[str, Operation] = {
    "fft": lambda x, y, at: torch.view_as_real(torch.fft.fft(torch.complex(x, y))),
    "ifft": lambda x, y, at: torch.view_as_real(torch.fft.ifft(torch.complex(x, y))),
    "fft2": lambda x, y, at: torch.view_as_real(torch.fft.fft2(torch.complex(x, y))),
    "rfft": lambda x, y, at: torch.view_as_real(torch.fft.rfft(x)),
    "rfft2": lambda x, y, at: torch.view_as_real(torch.fft.rfft2(x)),
    "irfft": lambda x, y, at: torch.fft.irfft(torch.complex(x, y)),
}
ON_SOUNDS: dict[str, Operation] = {
    "stft": lambda x, y, at: torch.view_as_real(spectra(x)),
    "istft": lambda x, y, at: torch.istft(spectra(x), 400, 160, window=HANN, length=x.shape[-1]),
}
CASES: list[tuple[dict[str, Operation], list[tuple[int, ...]]]] = [
    (ON_MATRICES, [(30, 30), (900, 900)]),
    (ON_IMAGES, [(1, 8, 12, 12), (4, 48, 60, 60)]),
    (ON_STACKS, [(20, 3, 3), (50_000, 3, 3)]),
    (ON_CORNERS, [(50, 2), (4000, 2)]),
    (ON_SQUARES, [(30, 30), (600, 600), (64, 40, 40), (10_000, 3, 3)]),
    (ON_TALL, [(60, 7), (8000, 100)]),
    (ON_SIGNALS, [(30, 30), (900, 900), (512, 1024), (97, 1009), (2, 1 << 18)]),
    (ON_SOUNDS, [(1, 4000), (8, 160_000)]),
]
DRAWN = {"dropout", "uniform", "normal", "bernoulli", "binomial", "categorical", "categorical_many"}
