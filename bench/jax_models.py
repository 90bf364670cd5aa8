"""The training workloads again in JAX, as functions of the PyTorch module's parameters."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu

Params = dict[str, Array]
# An LSTM's hidden and cell values.
State = tuple[Array, Array]


def layout(value: Array) -> Array:
    """A PyTorch weight in the order that XLA is fastest on: (in, out) and HWIO."""
    return value.transpose(2, 3, 1, 0) if value.ndim == 4 else value.T


def linear(p: Params, name: str, x: Array) -> Array:
    return x @ p[f"{name}.weight"] + p[f"{name}.bias"]


def conv(p: Params, name: str, x: Array, stride: int = 1) -> Array:
    weight = p[f"{name}.weight"]
    pad = [(weight.shape[0] // 2,) * 2] * 2
    order = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(x, weight, (stride, stride), pad, dimension_numbers=order)
    return y + p.get(f"{name}.bias", 0.0)


def norm(p: Params, name: str, x: Array, axes: int | tuple[int, ...]) -> Array:
    centred = x - x.mean(axes, keepdims=True)
    scale = lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + 1e-5)
    return centred * scale * p[f"{name}.weight"] + p[f"{name}.bias"]


def pool(x: Array) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def tiny(p: Params, x: Array) -> Array:
    return linear(p, "4", jnp.tanh(linear(p, "2", jnp.tanh(linear(p, "0", x)))))


def mlp(p: Params, x: Array) -> Array:
    return linear(p, "4", relu(linear(p, "2", relu(linear(p, "0", x)))))


def cnn(p: Params, x: Array) -> Array:
    x = pool(relu(conv(p, "3", pool(relu(conv(p, "0", x.transpose(0, 2, 3, 1)))))))
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    return linear(p, "9", relu(linear(p, "7", x)))


def resnet8(p: Params, x: Array) -> Array:
    pixels = (0, 1, 2)
    x = relu(norm(p, "1", conv(p, "0", x.transpose(0, 2, 3, 1)), pixels))
    for name, stride in (("3", 1), ("4", 2), ("5", 2)):
        inner = relu(norm(p, f"{name}.norm1", conv(p, f"{name}.conv1", x, stride), pixels))
        inner = norm(p, f"{name}.norm2", conv(p, f"{name}.conv2", inner), pixels)
        x = relu(inner + (conv(p, f"{name}.skip", x, stride) if stride > 1 else x))
    return linear(p, "8", x.mean((1, 2)))


def gpt(p: Params, x: Array) -> Array:
    x = p["tokens.weight"][x] + p["positions"]
    for name in (f"blocks.{index}" for index in range(4)):
        qkv = linear(p, f"{name}.qkv", norm(p, f"{name}.norm1", x, -1))
        q, k, v = (part.reshape(*x.shape[:2], 6, -1) for part in jnp.split(qkv, 3, -1))
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(p, f"{name}.out", mixed.reshape(x.shape))
        up = linear(p, f"{name}.up", norm(p, f"{name}.norm2", x, -1))
        x = x + linear(p, f"{name}.down", jax.nn.gelu(up, approximate=False))
    return linear(p, "head", norm(p, "norm", x, -1)).reshape(-1, 96)


def lstm(p: Params, x: Array) -> Array:
    def step(state: State, gates: Array) -> tuple[State, Array]:
        i, f, g, o = jnp.split(gates + state[0] @ p["lstm.weight_hh_l0"], 4, -1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
        return (hidden, cell), hidden

    bias = p["lstm.bias_ih_l0"] + p["lstm.bias_hh_l0"]
    gates = p["tokens.weight"][x] @ p["lstm.weight_ih_l0"] + bias
    zero = jnp.zeros((x.shape[1], 256))
    return linear(p, "head", lax.scan(step, (zero, zero), gates)[1]).reshape(-1, 96)
