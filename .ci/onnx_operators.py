"""Runs the operator tests of the `onnx` package through `seafan.backend`.

Each must give the expected result, or else be refused and be listed in `onnx-refusals.txt`. Left
out are those with operators of other domains, with random results, and with inputs or outputs that
are not tensors of one of Seafan's types.
"""

import argparse
import faulthandler
import multiprocessing
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import seafan.backend

LISTING = Path(__file__).with_name("onnx-refusals.txt")
MOST_SECONDS = 60

FLOATS = ["float16", "bfloat16", "float32", "float64"]
TYPES = ["bool", *FLOATS, *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]

Arrays = dict[str, np.ndarray]


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: Arrays
    expected: Arrays
    rtol: float
    atol: float


def by_name(ports: Any, values: Any) -> Arrays | None:
    """The values, if Seafan has a type for each."""
    arrays = {}
    for port, value in zip(ports, values, strict=True):
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value)
        if not port.type.HasField("tensor_type") or np.asarray(value).dtype.name not in TYPES:
            return None
        arrays[port.name] = np.array(value, order="C")
    return arrays


def is_random(name: str) -> bool:
    return "bernoulli" in name or ("training_dropout" in name and "zero_ratio" not in name)


def all_cases() -> list[Case]:
    # The package computes its expected values now, and some overflow on purpose.
    with warnings.catch_warnings(action="ignore"):
        tests: list[Any] = load_model_tests(kind="node")
    cases = []
    for test in tests:
        graph = test.model.graph
        if is_random(test.name) or any(node.domain for node in graph.node):
            continue
        inputs, expected = map(by_name, [graph.input, graph.output], test.data_sets[0])
        if inputs is not None and expected is not None:
            cases.append(Case(test.name, test.model, inputs, expected, test.rtol, test.atol))
    return cases


def compare(case: Case, results: Any) -> None:
    assert len(results) == len(case.expected), f"its outputs are {results._fields}"
    for got, (name, want) in zip(results, case.expected.items(), strict=True):
        assert got is results[name], f"{name} is out of order"
        assert got.dtype == want.dtype, f"{name} is {got.dtype}, not {want.dtype}"
        if want.dtype.name not in FLOATS:
            np.testing.assert_array_equal(got, want, name, strict=True)
            continue
        # What is expected was rounded too, by a few steps at the size of its largest element.
        step = float(ml_dtypes.finfo(want.dtype).eps)
        got, want = got.astype(np.float64), want.astype(np.float64)
        rounding = 4 * step * np.abs(want).max(where=np.isfinite(want), initial=0)
        atol = max(case.atol, rounding)
        np.testing.assert_allclose(got, want, case.rtol, atol, err_msg=name, strict=True)


def fault(case: Case, is_listed: bool) -> str | None:
    """What is wrong with the way that Seafan treats a case."""
    try:
        outputs = seafan.backend.run_model(case.model, case.inputs)
    except seafan.Error as refusal:
        return None if is_listed else f"it is refused, and not listed\n{refusal}"
    except BaseException as crash:  # A panic is no `Exception`.
        return f"it crashes\n{crash!r}"
    try:
        compare(case, outputs)
    except AssertionError as difference:
        return f"its result is wrong\n{difference}"
    return f"it passes: take it out of {LISTING.name}" if is_listed else None


def all_faults(cases: list[Case], listed: set[str]) -> dict[str, str]:
    """They run in another process, so that one which hangs or kills it is named."""
    faults: dict[str, str] = {}
    worker = multiprocessing.Pool(1, faulthandler.enable)
    for case in cases:
        try:
            found = worker.apply_async(fault, (case, case.name in listed)).get(MOST_SECONDS)
        except multiprocessing.TimeoutError:
            worker.terminate()
            found = "it hangs, or kills its process"
            worker = multiprocessing.Pool(1, faulthandler.enable)
        faults |= {case.name: found} if found else {}
    worker.terminate()
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="run only the tests named with this")
    options = parser.parse_args()

    lines = (line.partition("#")[0].strip() for line in LISTING.read_text().splitlines())
    listed = {name for name in lines if name and options.text in name}
    cases = {case.name: case for case in all_cases() if options.text in case.name}
    faults = {name: "it is listed, but there is no such test" for name in listed - cases.keys()}
    faults |= all_faults(list(cases.values()), listed)

    for name, own in sorted(faults.items()):
        print(f"{name}: {own.strip()}\n")
    passed, refused = cases.keys() - listed - faults.keys(), listed - faults.keys()
    print(f"ONNX's tests: {len(passed)} pass, {len(refused)} are refused, {len(faults)} fail")
    return 1 if faults or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
