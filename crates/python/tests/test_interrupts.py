"""Ctrl-C stops calls that would not end. Another Python thread presses it, so the lock is free."""

import faulthandler
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from models import W, alphabet, linear, loops, normal
from seafan import Model

DATA = {"x": normal(100_000, 64), "target": normal(100_000, 3)}


@contextmanager
def interrupted(kind: type[BaseException] = KeyboardInterrupt) -> Iterator[None]:
    faulthandler.dump_traceback_later(60, exit=True)
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(kind):
            timer.start()
            yield
    finally:
        timer.cancel()
        faulthandler.cancel_dump_traceback_later()


@pytest.fixture(autouse=True)
def usual_handler() -> Iterator[None]:
    """A job in the background starts with the signal ignored."""
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, old)


def test_a_run_stops_and_the_model_runs_again() -> None:
    model, x = Model.load(loops()), normal(4)
    with interrupted():
        model.run({"rounds": 1_000_000, "x": x})
    assert_allclose(model.run({"rounds": 1, "x": x})["y"], np.cos(x), atol=1e-6)


def test_training_stops_and_a_handler_may_read_the_weights() -> None:
    model, seen = Model.load(linear()), []

    def handler(*_: object) -> None:
        seen.append(model.weights["w"].numpy())
        raise SystemExit

    signal.signal(signal.SIGINT, handler)
    with interrupted(SystemExit):
        model.train(DATA, "mse", epochs=1_000_000, batch=1)
    assert np.array_equal(seen[0], model.weights["w"].numpy()) and not np.array_equal(seen[0], W)


def test_generating_stops_and_the_model_generates_again(tmp_path: Path) -> None:
    model = Model.load(alphabet(tmp_path / "alphabet"))
    with interrupted():
        model.generate("a")
    with interrupted():
        list(model.generate("a", stream=True))
    assert model.generate("a", max_tokens=3) == "nop"
