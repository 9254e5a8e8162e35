"""Automatic differentiation on NumPy arrays, with compiled CPU kernels."""

from importlib import import_module
from typing import Any

from fastgrad import cuda, dtypes, functions, mpi_abort
from fastgrad._kernels.runtime.allocator import release_memory
from fastgrad._kernels.runtime.thread_pool import get_num_threads, set_num_threads
from fastgrad.core.arrays import as_array
from fastgrad.core.config import Config, no_grad, test_mode, using_config
from fastgrad.core.function import Function
from fastgrad.core.variable import Variable, as_variable
from fastgrad.dtypes import (
    c64,
    c128,
    f16,
    f32,
    f64,
    from_binary,
    s8,
    s16,
    s32,
    s64,
    u8,
    u16,
    u32,
    u64,
)
from fastgrad.interop.dlpack import from_dlpack
from fastgrad.parameters.parameter import Parameter
lazy from fastgrad import (
    dataloaders,
    datasets,
    distributed,
    layers,
    models,
    optimizers,
    transforms,
    utils,
)
lazy from fastgrad.autodiff.checkpoint import checkpoint
lazy from fastgrad.autodiff.cursor import ParamCursor
lazy from fastgrad.autodiff.fuse import fuse
lazy from fastgrad.autodiff.gradients import grad, value_and_grad
lazy from fastgrad.autodiff.jacobians import hessian, hvp, jacobian, jvp, vjp
lazy from fastgrad.dataloaders import DataLoader, SeqDataLoader
lazy from fastgrad.datasets import Dataset
lazy from fastgrad.debug.nan_detection import detect_nan
lazy from fastgrad.debug.profiler import profile
lazy from fastgrad.layers import Layer
lazy from fastgrad.models import Model
lazy from fastgrad.serialization.checkpoints import load_checkpoint, save_checkpoint

# These attach ops to the engine, so they must run even where Python makes every import lazy.
for _name in "functions.gradient_ops", "functions.methods", "interop":
    import_module(f"fastgrad.{_name}")

if mpi_abort.is_mpi_rank():
    mpi_abort.install_abort_hook()
    mpi_abort.install_exit_monitor()

__version__ = "0.1.0"

__all__ = [
    "Config",
    "DataLoader",
    "Dataset",
    "Function",
    "Layer",
    "Model",
    "ParamCursor",
    "Parameter",
    "SeqDataLoader",
    "Variable",
    "as_array",
    "as_variable",
    "c64",
    "c128",
    "checkpoint",
    "cuda",
    "dataloaders",
    "datasets",
    "detect_nan",
    "distributed",
    "f16",
    "f32",
    "f64",
    "from_binary",
    "from_dlpack",
    "functions",
    "fuse",
    "get_num_threads",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "layers",
    "load_checkpoint",
    "models",
    "no_grad",
    "optimizers",
    "profile",
    "release_memory",
    "s8",
    "s16",
    "s32",
    "s64",
    "save_checkpoint",
    "set_num_threads",
    "test_mode",
    "transforms",
    "u8",
    "u16",
    "u32",
    "u64",
    "using_config",
    "utils",
    "value_and_grad",
    "vjp",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__", "bf16"]


def __getattr__(name: str) -> Any:
    if name == "bf16":
        return dtypes.bfloat16()
    raise AttributeError(f"module 'fastgrad' has no attribute {name!r}")
