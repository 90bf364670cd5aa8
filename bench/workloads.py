"""The six training workloads in PyTorch. `crates/workloads` has the same networks in Seafan."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# A module, its input and its target.
Workload = tuple[nn.Module, Tensor, Tensor]
VOCABULARY = 96


def normalized_conv(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = normalized_conv(inputs, outputs, stride)
        self.second = normalized_conv(outputs, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.skip(x))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.feed_forward = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Gpt(nn.Module):
    def __init__(self, length: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        blocks = [Block(width, heads) for _ in range(depth)]
        self.rest = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.rest(self.tokens(tokens) + self.positions).flatten(0, 1)


class Lstm(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.cell = nn.LSTM(width, hidden)
        self.head = nn.Linear(hidden, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.cell(self.tokens(tokens))
        return self.head(states).flatten(0, 1)


def perceptron(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    layers = [[nn.Linear(a, b), activation()] for a, b in zip(widths, widths[1:], strict=False)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


def tiny() -> Workload:
    return perceptron([16, 32, 32, 1], nn.Tanh), torch.randn(32, 16), torch.randn(32, 1)


def mlp() -> Workload:
    model = perceptron([784, 512, 256, 10], nn.ReLU)
    return model, torch.randn(128, 784), torch.randint(10, (128,))


def cnn() -> Workload:
    stages = [
        nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        for inputs, outputs in [(1, 32), (32, 64)]
    ]
    model = nn.Sequential(*stages, nn.Flatten(), perceptron([3136, 128, 10], nn.ReLU))
    return model, torch.randn(64, 1, 28, 28), torch.randint(10, (64,))


def resnet8() -> Workload:
    blocks = [Residual(32, 32, 1), Residual(32, 64, 2), Residual(64, 128, 2)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)]
    model = nn.Sequential(normalized_conv(3, 32), nn.ReLU(), *blocks, *head)
    return model, torch.randn(32, 3, 32, 32), torch.randint(10, (32,))


def on_tokens(model: nn.Module, shape: tuple[int, int]) -> Workload:
    return model, torch.randint(VOCABULARY, shape), torch.randint(VOCABULARY, shape).flatten()


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "tiny": tiny,
    "mlp": mlp,
    "cnn": cnn,
    "resnet8": resnet8,
    "gpt": lambda: on_tokens(Gpt(length=128, width=192, heads=6, depth=4), (8, 128)),
    "lstm": lambda: on_tokens(Lstm(width=64, hidden=256), (50, 32)),
}
