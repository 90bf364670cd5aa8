"""Training, quantizing and saving."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import seafan
from models import B, W, linear, normal
from seafan import Model

X, TARGET = normal(256, 64), normal(256, 3, seed=3)
DATA = {"x": X, "target": TARGET}


def test_steps_of_sgd_follow_the_gradient(tmp_path: Path) -> None:
    model, w, b, losses = Model.load(linear()), W, B, []
    model.run({"x": X})
    for _ in range(4):
        error = X @ w + b - TARGET
        losses.append(np.mean(error**2))
        w, b = w - 0.2 * X.T @ error / error.size, b - 0.2 * error.sum(0) / error.size
    calls = [model.train(DATA, "mse", epochs=2, batch=256, optimizer="sgd", lr=0.1) for _ in "12"]
    assert_allclose([epoch["loss"] for call in calls for epoch in call], losses, rtol=1e-5)
    assert_allclose(model.weights["w"].numpy(), w, atol=1e-5)
    assert_allclose(model.run({"x": X})["y"], X @ w + b, atol=1e-4)

    model.save(tmp_path / "trained.onnx")
    saved: Any = ReferenceEvaluator(str(tmp_path / "trained.onnx")).run(None, {"x": X})
    assert_allclose(saved[0], X @ w + b, atol=1e-4)
    model.save(tmp_path / "trained.tflite")
    lite = Model.load((tmp_path / "trained.tflite").read_bytes())
    assert_allclose(lite.run({"x": X})["y"], X @ w + b, atol=1e-4)


@pytest.mark.parametrize("options", [{"freeze": ["b"]}, {"lora": 3}], ids=str)
def test_a_classifier_learns_and_reports_each_epoch(options: dict[str, Any]) -> None:
    model, labels = Model.load(linear()), X[:, :3].argmax(1)
    heard: dict[int, dict[str, float]] = {}
    data = {"x": X, "target": labels}
    history = model.train(
        data,
        "cross-entropy",
        epochs=20,
        lr=0.03,
        validation=data,
        on_epoch=heard.__setitem__,
        **options,
    )
    assert heard == dict(enumerate(history, 1)) and len(history) == 20
    accuracy = np.mean((X @ model.weights["w"].numpy() + B).argmax(1) == labels)
    assert history[-1]["validation_accuracy"] == pytest.approx(accuracy) and accuracy > 0.95
    assert_array_equal(model.weights["b"].numpy(), B)


def test_an_exception_in_the_callback_stops_training() -> None:
    stopped, whole = Model.load(linear()), Model.load(linear())
    with pytest.raises(ZeroDivisionError):
        stopped.train(DATA, "mse", epochs=9, on_epoch=lambda number, _: 1 / (number - 2))
    whole.train(DATA, "mse", epochs=2)
    assert_array_equal(stopped.weights["w"].numpy(), whole.weights["w"].numpy())


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"loss": None}, seafan.ArgumentError),
        ({"optimizer": "newton"}, seafan.ArgumentError),
        ({"momentum": 0.9}, seafan.ArgumentError),
        ({"optimizer": "sgd", "momentum": 1}, seafan.ArgumentError),
        ({"lr": -1}, seafan.ArgumentError),
        ({"freeze": ["nothing"]}, seafan.ArgumentError),
        ({"data": {"x": X}}, seafan.InputError),
        ({"data": ["a text"]}, TypeError),
    ],
)
def test_a_wrong_recipe_changes_no_weight(options: dict[str, Any], kind: type[Exception]) -> None:
    model = Model.load(linear())
    with pytest.raises(kind):
        model.train(**{"data": DATA, "loss": "mse", **options})
    assert_array_equal(model.weights["w"].numpy(), W)


def test_training_that_diverges_is_an_error() -> None:
    with pytest.raises(seafan.NumericalError):
        Model.load(linear()).train(DATA, "mse", epochs=9, optimizer="sgd", lr=1e9)


@pytest.mark.parametrize("name", ["small.onnx", "small.tflite"])
def test_a_quantized_model_stays_close(name: str, tmp_path: Path) -> None:
    model = Model.load(linear())
    small = model.quantize(DATA, scales="fixed")
    small.save(tmp_path / name)
    assert model.report is None and "error" in str(small.report)
    saved = Model.load(tmp_path / name)
    assert any(weight.dtype.itemsize == 1 for weight in saved.weights.values())
    for own in (small, saved):
        assert 1e-4 < np.std(own.run({"x": X})["y"] - (X @ W + B)) < 0.03
