"""Runs, differentiates, trains and quantizes ONNX, TFLite and language models.

    model = seafan.Model.load("model.onnx")
    outputs = model.run({"x": array})

`seafan.backend` has the interface of `onnx.backend`.
"""

from ._native import Model, Port, Text, Weight, __version__
from .errors import (
    ArgumentError,
    BadFileError,
    CancelledError,
    DeviceError,
    Error,
    GraphError,
    InputError,
    IoError,
    MissingFileError,
    NumericalError,
    OutOfMemoryError,
    RanksError,
    UnsupportedError,
)

__all__ = [
    "ArgumentError",
    "BadFileError",
    "CancelledError",
    "DeviceError",
    "Error",
    "GraphError",
    "InputError",
    "IoError",
    "MissingFileError",
    "Model",
    "NumericalError",
    "OutOfMemoryError",
    "Port",
    "RanksError",
    "Text",
    "UnsupportedError",
    "Weight",
    "__version__",
]
