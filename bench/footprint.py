"""The time from a file to the first result, and the peak memory, each in a new process.

As a script, this is ONNX Runtime's process. Python's own time and memory are not counted.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

from peers import Task, onnx_runtime

# A child's peak memory starts from its parent's, so a small process stands between.
PEAK_KB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(command: list[str], rounds: int) -> tuple[float, float]:
    """The least milliseconds and megabytes of a command that prints `first_ms` in JSON."""
    runs = []
    for _ in range(rounds):
        printed = subprocess.check_output([sys.executable, "-S", "-c", PEAK_KB, *command])
        text, peak_kb = printed.rsplit(maxsplit=1)
        report = json.loads(text)
        runs.append((report["first_ms"], (int(peak_kb) - report.get("idle_kb", 0)) / 1024))
    return min(ms for ms, _ in runs), min(mb for _, mb in runs)


def first_result(model: str, inputs: str, threads: str) -> None:
    import onnxruntime  # noqa: F401  (before the clock starts)

    idle_kb, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    step = onnx_runtime(Task("", Path(model), Path(inputs)), int(threads))
    step()
    print(json.dumps({"first_ms": 1e3 * (time.perf_counter() - start), "idle_kb": idle_kb}))


if __name__ == "__main__":
    first_result(*sys.argv[1:])
