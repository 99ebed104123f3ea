"""A differentiating compiler for CUDA C++.

import unweave as uw

run = uw.load("norm.cu").layer_norm[rows, 256]
pullback = uw.vjp(run, (x, gamma, out, n), wrt=["x", "gamma"])
gradients = pullback({"out": d_out})
"""

from unweave._check import check
from unweave._core import Finding, KernelPlan, Plan
from unweave._core import version as __version__
from unweave._derivatives import Pullback, explain, hvp, jvp, vjp
from unweave._emit import emit_cuda
from unweave._errors import ArgumentError, CompileError, Error, InternalError, LaunchError
from unweave._module import Entry, Module, compile, load

__all__ = [
    "ArgumentError",
    "CompileError",
    "Entry",
    "Error",
    "Finding",
    "InternalError",
    "KernelPlan",
    "LaunchError",
    "Module",
    "Plan",
    "Pullback",
    "__version__",
    "check",
    "compile",
    "emit_cuda",
    "explain",
    "hvp",
    "jvp",
    "load",
    "vjp",
]
