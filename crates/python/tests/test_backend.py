"""The interface of `onnx.backend`. `.ci/onnx_operators.py` runs ONNX's own tests through it."""

from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import seafan
from models import B, W, linear, normal
from seafan import backend

MODEL, X = onnx.load_from_string(linear()), normal(2, 64)


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}], ids=["alone", "in order", "by name"])
def test_a_model_takes_inputs_in_any_form(inputs: Any) -> None:
    outputs: Any = backend.prepare(MODEL, threads=1).run(inputs)
    assert_allclose(outputs["y"], X @ W + B, atol=1e-5)
    assert outputs[0] is outputs.y
    assert_array_equal(backend.run_model(MODEL, inputs), outputs)


def test_a_node_runs_alone() -> None:
    clip = helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert_array_equal(backend.run_node(clip, [X, np.float32(0)])[0], np.minimum(X, 0), strict=True)
    square = helper.make_node("Mul", ["x", "x"], ["y"])
    assert_array_equal(backend.run_node(square, [X, X])[0], X * X, strict=True)
    old = helper.make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert_array_equal(backend.run_node(old, [X[:1]], opset_version=11)[0], X[0], strict=True)


def test_what_it_cannot_do_is_an_error() -> None:
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:1")
    with pytest.raises(seafan.DeviceError):
        backend.prepare(MODEL, "CUDA")
    with pytest.raises(seafan.InputError, match="2 inputs"):
        backend.run_model(MODEL, [X, X])
