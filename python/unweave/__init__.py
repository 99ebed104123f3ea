"""A differentiating compiler for CUDA C++.

import unweave as uw

run = uw.load("norm.cu").layer_norm[rows, 256]
pullback = uw.vjp(run, (x, gamma, out, n), wrt=["x", "gamma"])
gradients = pullback({"out": d_out})
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from unweave._check import check
from unweave._core import Finding, KernelPlan, Plan
from unweave._core import version as __version__
from unweave._derivatives import Pullback, explain, hvp, jvp, vjp
from unweave._emit import emit_cuda, include_dir
from unweave._errors import ArgumentError, CompileError, Error, InternalError, LaunchError
from unweave._gradcheck import GradcheckReport, gradcheck
from unweave._module import Entry, Module, compile, load
from unweave._pure import Output
from unweave._settings import get_num_threads, is_deterministic, set_deterministic, set_num_threads

__all__ = [
    "ArgumentError",
    "CompileError",
    "Entry",
    "Error",
    "Finding",
    "GradcheckReport",
    "InternalError",
    "KernelPlan",
    "LaunchError",
    "Module",
    "Output",
    "Plan",
    "Pullback",
    "__version__",
    "check",
    "compile",
    "emit_cuda",
    "explain",
    "get_num_threads",
    "gradcheck",
    "hvp",
    "include_dir",
    "is_deterministic",
    "jvp",
    "load",
    "set_deterministic",
    "set_num_threads",
    "vjp",
]

if TYPE_CHECKING:
    from unweave import jax as jax
    from unweave import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        """Each adapter imports its framework, so it is loaded only when it is used."""
        if name not in ("jax", "torch"):
            raise AttributeError(f"module 'unweave' has no attribute {name!r}")
        return importlib.import_module(f"unweave.{name}")
