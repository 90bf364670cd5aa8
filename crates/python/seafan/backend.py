"""Seafan behind the interface of `onnx.backend`. Only this module needs the package `onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._native import Model
from .errors import DeviceError, InputError

__all__ = [
    "Backend",
    "Prepared",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    given = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
    if len(given) != len(names):
        raise InputError(f"{len(given)} inputs were given, for {list(names)}")
    return dict(zip(names, given, strict=True))


class Prepared(base.BackendRep):
    """A loaded model, to run any number of times."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._inputs = [port.name for port in model.inputs]
        self._outputs = [port.name for port in model.outputs]
        self._results: Any = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays in order or by name, and gives a tuple that names index too."""
        outputs = self.model.run(_by_name(self._inputs, inputs))
        return tuple.__new__(self._results, (outputs[name] for name in self._outputs))


class Backend(base.Backend):
    """Runs ONNX models on the processor."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device` is "CPU"."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Loads a model. It heeds `threads` and `precision`, as `Model.load` does."""
        if not cls.supports_device(device):
            raise DeviceError(f"the backend runs on the CPU, and not on {device}")
        options = {name: kwargs[name] for name in ("threads", "precision") if name in kwargs}
        return Prepared(Model.load(model.SerializeToString(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one operator, at `opset_version` or else at the version in which it last changed."""
        given = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asarray(value) for name, value in given.items()}
        ports = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("=")), array.shape
            )
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.get("opset_version", 1)
        if "opset_version" not in kwargs and onnx.defs.has(node.op_type, node.domain):
            version = onnx.defs.get_schema(node.op_type, node.domain).since_version
        versions = {"": onnx.defs.onnx_opset_version(), node.domain: version}
        model = helper.make_model(
            helper.make_graph([node], node.op_type, ports, results),
            opset_imports=[helper.make_opsetid(*pair) for pair in versions.items()],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
