"""Small models, and what they compute in NumPy."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
from onnx import helper, numpy_helper

Ports = Mapping[str, tuple[Any, Sequence[int | str]]]


def build(
    nodes: list[onnx.NodeProto],
    inputs: Ports,
    outputs: Ports,
    weights: Mapping[str, np.ndarray] | None = None,
) -> bytes:
    def ports(all: Ports) -> list[onnx.ValueInfoProto]:
        code = helper.np_dtype_to_tensor_dtype
        return [
            helper.make_tensor_value_info(name, code(np.dtype(dtype)), shape)
            for name, (dtype, shape) in all.items()
        ]

    values = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", ports(inputs), ports(outputs), values)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


W, B = normal(64, 3, seed=1) / 8, normal(3, seed=2)


def linear(rows: int | str = "batch") -> bytes:
    """`y = x W + B`"""
    node = helper.make_node("Gemm", ["x", "w", "b"], ["y"])
    return build([node], {"x": ("f4", [rows, 64])}, {"y": ("f4", [rows, 3])}, {"w": W, "b": B})


def unary(operator: str, dtype: Any, shape: Sequence[int | str], **attributes: Any) -> bytes:
    node = helper.make_node(operator, ["x"], ["y"], **attributes)
    return build([node], {"x": (dtype, shape)}, {"y": (dtype, shape)})


def loops() -> bytes:
    """`y` is the cosine of the cosine ... of `x`, as many deep as the square of `rounds`."""
    four, node = ("f4", [4]), helper.make_node("Cos", ["x2"], ["y2"])
    for inner, outer in (("2", "1"), ("1", "")):
        steps = [helper.make_node("Identity", ["go" + inner], ["on" + inner]), node]
        before: Ports = {"i" + inner: ("i8", []), "go" + inner: ("?", []), "x" + inner: four}
        after: Ports = {"on" + inner: ("?", []), "y" + inner: four}
        body = onnx.load_from_string(build(steps, before, after)).graph
        node = helper.make_node("Loop", ["rounds", "", "x" + outer], ["y" + outer], body=body)
    return build([node], {"rounds": ("i8", []), "x": four}, {"y": four})


LETTERS = "abcdefghijklmnopqrstuvwxyz"


def alphabet(folder: Path) -> Path:
    """A Llama that says the letter after the last one, for ever. Its template adds an `m`.

    A token's embedding is one-hot, the layer adds next to nothing, and the head shifts by one.
    """
    count, width = len(LETTERS), 32
    shapes = {f"self_attn.{own}_proj": (width, width) for own in "qkvo"}
    shapes |= {f"mlp.{own}_proj": (width, width) for own in ("gate", "up", "down")}
    tensors = {
        f"model.layers.0.{name}.weight": normal(*shape, seed=seed) / 100
        for seed, (name, shape) in enumerate(shapes.items())
    }
    for name in ("layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"):
        tensors[f"model.{name}.weight"] = np.ones(width, np.float32)
    tensors["model.embed_tokens.weight"] = np.eye(count, width, dtype=np.float32)
    tensors["lm_head.weight"] = np.roll(tensors["model.embed_tokens.weight"], 1, axis=0)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    files = {
        "config": {
            "model_type": "llama",
            "vocab_size": count,
            "hidden_size": width,
            "intermediate_size": width,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "max_position_embeddings": 1 << 20,
        },
        "tokenizer": {
            "version": "1.0",
            "added_tokens": [],
            "pre_tokenizer": level | {"use_regex": True},
            "decoder": level | {"use_regex": True},
            "model": {"type": "BPE", "vocab": {c: i for i, c in enumerate(LETTERS)}, "merges": []},
        },
        "tokenizer_config": {
            "chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"
            "{% if add_generation_prompt %}m{% endif %}"
        },
    }
    folder.mkdir()
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return folder
