from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, final, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Path: TypeAlias = str | PathLike[str]
_Inputs: TypeAlias = Mapping[str, ArrayLike]
_Arrays: TypeAlias = dict[str, NDArray[Any]]
_Words: TypeAlias = str | Sequence[Mapping[str, str]]

__all__ = ["Model", "Port", "Text", "Weight", "__version__", "command"]
__version__: str

def command(arguments: Sequence[str]) -> int: ...

@final
class Port:
    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any] | None: ...
    @property
    def shape(self) -> tuple[int | str, ...] | None: ...

@final
class Weight:
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def trainable(self) -> bool: ...
    def numpy(self) -> NDArray[Any]: ...

@final
class Text:
    def __iter__(self) -> Text: ...
    def __next__(self) -> str: ...
    def close(self) -> None: ...

@final
class Model:
    @staticmethod
    def load(
        source: _Path | bytes | bytearray,
        threads: int | None = None,
        *,
        device: Literal["cpu", "cuda"] = "cpu",
        precision: Literal["f32", "bf16"] | None = None,
        adapter: _Path | None = None,
    ) -> Model: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    @property
    def weights(self) -> dict[str, Weight]: ...
    @property
    def report(self) -> str | None: ...
    def run(self, inputs: _Inputs) -> _Arrays: ...
    def run_rows(self, inputs: _Inputs) -> _Arrays: ...
    def grad(self, inputs: _Inputs) -> _Arrays: ...
    def train(
        self,
        data: _Inputs | Sequence[_Words],
        loss: Literal["cross-entropy", "mse"] | None = None,
        *,
        epochs: int = 1,
        batch: int | None = None,
        optimizer: Literal["adam", "adamw", "sgd"] = "adam",
        lr: float = 0.001,
        momentum: float | None = None,
        weight_decay: float | None = None,
        validation: _Inputs | Sequence[_Words] | None = None,
        freeze: list[str] | None = None,
        lora: int | None = None,
        seed: int = 0,
        on_epoch: Callable[[int, dict[str, float]], object] | None = None,
    ) -> list[dict[str, float]]: ...
    def quantize(
        self,
        sample: _Inputs | None = None,
        *,
        type: Literal["int8", "int4"] = "int8",
        scales: Literal["fixed", "rows", "blocks"] | None = None,
        exclude: list[str] | None = None,
    ) -> Model: ...
    def save(self, path: _Path, *, type: str | None = None, sample: str | None = None) -> None: ...
    def save_adapter(self, folder: _Path) -> None: ...
    @overload
    def generate(
        self,
        prompt: _Words,
        *,
        stream: Literal[False] = False,
        raw: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop: list[str] | None = None,
        seed: int | None = None,
    ) -> str: ...
    @overload
    def generate(
        self,
        prompt: _Words,
        *,
        stream: Literal[True],
        raw: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop: list[str] | None = None,
        seed: int | None = None,
    ) -> Text: ...
