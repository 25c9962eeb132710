"""The disk cache of compiled kernels, and the notice that comes without one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import thalweg

PROGRAM = """
import sys
import numpy as np
from thalweg.solvers._dual_kernels import shuffle

sys.stderr.isatty = lambda: True
order = np.arange(20)
shuffle(order, np.zeros(1, np.uint64))
"""


def test_kernels_compile_once_and_again_when_any_kernel_source_changes(tmp_path):
    copy = tmp_path / "thalweg"
    shutil.copytree(
        Path(thalweg.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path)}

    def notices():
        command = [sys.executable, "-c", PROGRAM]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        )
        return result.stderr.count("compiling")

    assert [notices(), notices()] == [1, 0]
    with open(copy / "losses/_logistic.py", "a") as callee:
        callee.write("# An edit.\n")
    assert notices() == 1
