"""Loading, running and differentiating, on arrays of every kind."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import seafan
from models import B, W, build, linear, normal, unary
from seafan import Model

X = normal(5, 64)


def test_a_model_loads_from_a_path_or_from_bytes_and_describes_itself(tmp_path: Path) -> None:
    path = tmp_path / "linear.onnx"
    path.write_bytes(linear())
    for source in (path, str(path), linear(), bytearray(linear())):
        model = Model.load(source)
        ports = [(own.name, own.dtype, own.shape) for own in model.inputs + model.outputs]
        assert ports == [("x", np.float32, ("batch", 64)), ("y", np.float32, ("batch", 3))]
        weight = model.weights["w"]
        assert list(model.weights) == ["w", "b"]
        assert (weight.dtype, weight.shape, weight.trainable) == (np.float32, (64, 3), True)
        assert_array_equal(weight.numpy(), W, strict=True)
        assert_allclose(model.run({"x": X})["y"], X @ W + B, atol=1e-5, strict=True)


def misaligned(x: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS: dict[str, Callable[[np.ndarray], Any]] = {
    "columns first": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "every other row": lambda x: x[::2],
    "from the second element": lambda x: x.ravel()[1:129].reshape(2, 64),
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "other byte order": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": misaligned,
    "no rows": lambda x: misaligned(x)[:0],
    "doubles": lambda x: x.astype(np.float64),
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same(layout: str) -> None:
    x = LAYOUTS[layout](X)
    want = np.asarray(x, np.float32) @ W + B
    assert_allclose(Model.load(linear()).run({"x": x})["y"], want, atol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefd", ml_dtypes.bfloat16])
def test_every_type_goes_in_and_comes_out(dtype: Any) -> None:
    x = np.arange(9).reshape(3, 3).astype(dtype)
    model = Model.load(unary("Transpose", dtype, [3, 3]))
    assert_array_equal(model.run({"x": x})["y"], x.T, strict=True)
    assert_array_equal(model.run({"x": x.T})["y"], x, strict=True)


def test_a_scalar_is_an_array_of_no_axes() -> None:
    y = Model.load(unary("Neg", "f4", [])).run({"x": np.float32(2)})["y"]
    assert_array_equal(y, np.array(-2, np.float32), strict=True)


def test_any_byte_but_zero_is_true() -> None:
    x = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert Model.load(unary("Not", "?", [4])).run({"x": x})["y"].view("u1").tolist() == [1, 0, 0, 0]


def test_outputs_are_in_order_and_belong_to_the_caller() -> None:
    nodes = [helper.make_node("Identity", ["x"], ["z"]), helper.make_node("Neg", ["x"], ["a"])]
    port = ("f4", [2])
    model, x = Model.load(build(nodes, {"x": port}, {"z": port, "a": port})), np.ones(2, "f4")
    first = model.run({"x": x})
    first["z"] += 1
    model.run({"x": 5 * x})
    assert [(name, *own) for name, own in first.items()] == [("z", 2, 2), ("a", -1, -1)]
    assert x.tolist() == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of memory")
def test_a_contiguous_input_is_not_copied() -> None:
    node = helper.make_node("ReduceMax", ["x"], ["y"])
    model = build([node], {"x": ("f4", ["n"])}, {"y": ("f4", [1])})
    script = f"""
import re, numpy as np, seafan
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
model, x = seafan.Model.load({model!r}), np.ones(50_000_000, "f4")
model.run({{"x": x[:10]}})
before = peak()
print(model.run({{"x": x}})["y"][0], (peak() - before) * 1024 / x.nbytes)
"""
    most, growth = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    assert most == 1 and growth < 0.25


def test_rows_run_in_the_batches_that_a_file_fixes(tmp_path: Path) -> None:
    np.savez(tmp_path / "rows.npz", x=X)
    y = Model.load(linear(rows=2)).run_rows(np.load(tmp_path / "rows.npz"))["y"]
    assert_allclose(y, X @ W + B, atol=1e-5, strict=True)


def test_threads_share_a_model() -> None:
    model, batches = Model.load(linear(), threads=1), [normal(1 + n % 9, 64) for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(batches, pool.map(model.run, ({"x": x} for x in batches)), strict=True):
            assert_allclose(y["y"], x @ W + B, atol=1e-5, strict=True)


def test_gradients_are_those_of_the_sum() -> None:
    gradients, ones = Model.load(linear()).grad({"x": X}), np.ones((5, 3), np.float32)
    assert gradients.keys() == {"x", "w", "b"}
    for name, want in {"x": ones @ W.T, "w": X.T @ ones, "b": ones.sum(0)}.items():
        assert_allclose(gradients[name], want, atol=1e-5, strict=True)


ERRORS: list[tuple[Callable[[Any], object], type[Exception], type[Exception], str]] = [
    (lambda m: m.load("missing.onnx"), seafan.IoError, FileNotFoundError, "missing.onnx"),
    (lambda m: m.load(b"no model"), seafan.BadFileError, ValueError, "cannot read"),
    (lambda m: m.load(unary("Odd", "f4", [])), seafan.UnsupportedError, NotImplementedError, "Odd"),
    (lambda m: m.load(linear(), threads=0), seafan.DeviceError, RuntimeError, "threads"),
    (lambda m: m.load(linear(), precision="f8"), seafan.ArgumentError, ValueError, "bf16"),
    (lambda m: m.run({"z": X}), seafan.InputError, ValueError, "`x` is missing"),
    (lambda m: m.run({"x": X.T}), seafan.InputError, ValueError, "64"),
    (lambda m: m.run({"x": X.astype(int)}), seafan.InputError, ValueError, "convert"),
    (lambda m: m.run({"x": X.astype(complex)}), seafan.InputError, ValueError, "complex128"),
    (lambda m: m.run({"x": None}), seafan.InputError, ValueError, "object"),
    (lambda m: m.generate("a"), seafan.UnsupportedError, NotImplementedError, "language"),
    (lambda m: m.save("a.onnx", type="q8_0"), seafan.ArgumentError, ValueError, "gguf"),
]


@pytest.mark.parametrize(("call", "kind", "builtin", "words"), ERRORS)
def test_errors_are_exceptions_by_kind(
    call: Callable[[Any], object], kind: type[Exception], builtin: type[Exception], words: str
) -> None:
    with pytest.raises(kind, match=words) as caught:
        call(Model.load(linear()))
    assert isinstance(caught.value, seafan.Error) and isinstance(caught.value, builtin)


def test_the_package_needs_only_numpy_and_has_docstrings() -> None:
    script = "import sys, seafan; print({'onnx', 'ml_dtypes'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"
    for own in (Model, seafan.Port, seafan.Weight, seafan.Text):
        assert all(getattr(own, name).__doc__ for name in dir(own) if not name.startswith("_"))
    assert Path(seafan.__file__).with_name("py.typed").exists()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork")
def test_a_forked_model_runs_and_ends_without_its_threads() -> None:
    script = """if True:
        import os, numpy as np, seafan
        from models import B, W, linear, normal
        model, x = seafan.Model.load(linear(), threads=2), normal(4096, 64)
        model.run({"x": x})
        if os.fork():
            raise SystemExit(os.wait()[1] != 0)
        np.testing.assert_allclose(model.run({"x": x})["y"], x @ W + B, atol=1e-4)
        del model
    """
    command = [sys.executable, "-W", "ignore", "-c", script]
    run = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, b"")
