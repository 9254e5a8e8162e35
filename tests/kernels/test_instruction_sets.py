"""The op table, and wider shapes, under each instruction set that this process does not use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastgrad as fg
from fastgrad._kernels.runtime import isa

OP_TESTS_PATH = Path(__file__).parents[1] / "functions" / "test_ops.py"
OP_TEST_NAMES = [
    "value_and_dtype",
    "float32_gradients_match_float64",
    "first_derivative",
    "kernels_match_reference_implementation",
]
KERNEL_TEST_PATHS = [
    Path(__file__).with_name(f"test_{name}.py") for name in ("softmax", "convolution")
]
SCRIPT = """
import os, sys, pytest
from fastgrad._kernels.runtime import isa

prefix = "fastgrad._kernels.loops."
loaded = [name for name in isa.SUPPORTED if prefix + name in sys.modules]
assert loaded == [os.environ["FASTGRAD_ISA"]], loaded
sys.exit(pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""


@pytest.mark.parametrize("name", [name for name in isa.SUPPORTED if name != isa.ACTIVE])
def test_ops_pass_under_instruction_set(name):
    process = subprocess.run(
        [
            sys.executable,
            "-c",
            SCRIPT,
            *(f"{OP_TESTS_PATH}::test_{test}" for test in OP_TEST_NAMES),
            *KERNEL_TEST_PATHS,
        ],
        cwd=Path(fg.__file__).parents[1],
        env=os.environ | {"FASTGRAD_ISA": name, "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert process.returncode == 0, process.stdout[-4000:] + process.stderr[-4000:]
