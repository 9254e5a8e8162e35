"""Runs scripts that could crash or hang in a process of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import fastgrad as fg

PACKAGE = Path(fg.__file__).parent
IS_SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
PRELUDE = """
import os, resource, signal, threading, time
import numpy as np
import fastgrad as fg
import fastgrad.functions as F

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
fg.set_num_threads(3)

# Small integers, whose sums are exact in any order.
A = np.random.default_rng(0).integers(-3, 4, (200, 200)).astype(float)
VALUE, GRADIENT = np.einsum("ik,kj->", A, A), A.sum(0)[:, None] + A.sum(1)

def check_gradient():
    x = fg.Variable(A)
    y = F.sum(x @ x)
    y.backward()
    return y.item() == VALUE and np.array_equal(x.grad.data, GRADIENT)

def run_in_child(check):
    pid = os.fork()
    if pid == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)  # a child that hangs must not outlive the test
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0

def is_interrupted(function, delay):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        function()
    except KeyboardInterrupt:
        return True
    return False
"""


def run_python(script, working_directory=PACKAGE.parent, **environment):
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=working_directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def run_script(script):
    """Run PRELUDE followed by `script`, and return the words that it prints."""
    process = run_python(PRELUDE + textwrap.dedent(script))
    assert process.returncode == 0, process.stderr
    return process.stdout.split()
