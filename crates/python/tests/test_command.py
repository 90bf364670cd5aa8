"""The `seafan` command, as the package installs it."""

import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import seafan
from models import B, W, alphabet, linear, normal

SCRIPT = str(Path(sysconfig.get_path("scripts"), "seafan"))


@pytest.mark.parametrize("command", [[SCRIPT], [sys.executable, "-m", "seafan"]])
def test_it_runs_and_has_its_exit_statuses(command: list[str], tmp_path: Path) -> None:
    def run(line: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command + line.split(), cwd=tmp_path, capture_output=True, text=True)

    x = normal(2, 64)
    (tmp_path / "m.onnx").write_bytes(linear())
    np.savez(tmp_path / "in.npz", x=x)
    assert run("run m.onnx --inputs in.npz --output out.npz").returncode == 0
    assert_allclose(np.load(tmp_path / "out.npz")["y"], x @ W + B, atol=1e-5)
    assert run("--version").stdout == f"seafan {seafan.__version__}\n"
    failed, misused = run("inspect missing.onnx"), run("inspect")
    assert failed.returncode == 1 and failed.stderr.startswith("error: cannot read missing.onnx")
    assert misused.returncode == 2 and "Usage: seafan inspect" in misused.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_ends_it_by_that_signal(tmp_path: Path) -> None:
    line = [SCRIPT, "generate", str(alphabet(tmp_path / "alphabet")), "--prompt", "a"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None and process.stdout.read(3) == b"nop"
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, errors) == (-signal.SIGINT, b"")
