"""Compares random programs with their own source as g++ builds it, which shares nothing with the compiler.

The emulator in tests/conformance/oracle runs that build. Central differences of it are the reference for both modes.
"""

import contextlib
import ctypes
import runpy
from functools import cache

import numpy as np
from emitted import EMULATOR, ORACLE, SANITIZER, compiled
from kernel_properties import DIFFERENCES, SAME, STEPS, copied, distance, flattened, require, require_clean
from random_program import together

import unweave as uw

to_cpp = runpy.run_path(str(ORACLE.parent / "syntax.py"))["to_cpp"]

# Hidden symbols keep the emulators of two libraries apart. Undefined behaviour would be a fault of the generator.
LIBRARY = (*EMULATOR, *SANITIZER, "-fno-sanitize-recover=all", "-shared", "-fPIC", "-fvisibility=hidden")
EXPORT = """extern "C" [[gnu::visibility("default")]]
void run_{0.seed}(oracle::Span* arguments, const unsigned* shape) {{
  oracle::invoke({0.name}, arguments, shape);
}}
"""
SINGLE_PRECISION = 1e-4
FLOATS_AGAINST_DOUBLES = 1e-3


@cache
def precompiled_emulator():
    """The path of a header that includes the emulator. g++ finds the precompiled form beside it."""
    made, _ = compiled((*LIBRARY, "-c", "-xc++-header"), "#include <exported.h>\n", ".h")
    with contextlib.suppress(FileExistsError):
        made.with_name("source.h.gch").symlink_to(made.name)
    return made.with_name("source.h")


def widened(value):
    return value.astype(np.float64) if getattr(value, "dtype", None) == np.float32 else value


class Reference:
    def __init__(self, programs):
        source = (
            f'#include "{precompiled_emulator()}"\n'
            + to_cpp(together(programs))
            + "".join(map(EXPORT.format, programs))
        )
        self.library = ctypes.CDLL(str(compiled(LIBRARY, source, ".cpp")[0]))

    def outputs(self, program, launch, shifts):
        """The final contents of the outputs, side by side, after a launch whose arguments were shifted."""
        arguments = launch.arguments
        if program.is_single:
            arguments = {name: widened(value) for name, value in arguments.items()}
        arrays = {
            name: np.array(value + shifts.get(name, 0), getattr(value, "dtype", np.float64))
            for name, value in arguments.items()
        }
        spans = np.array([(array.ctypes.data, array.nbytes) for array in arrays.values()], np.uintp)
        shape = np.array([*(*launch.grid, 1, 1)[:3], *(*launch.block, 1, 1)[:3], launch.shared], np.uintc)
        self.library[f"run_{program.seed}"](spans.ctypes, shape.ctypes if launch.grid else None)
        return flattened(arrays, program.outputs).astype(np.float64)


class Comparison:
    """Of one launch, along one random direction, which no missing or misplaced term can escape."""

    def __init__(self, program, launch, entry, reference, wrt, rng):
        self.program, self.launch, self.reference, self.rng = program, launch, reference, rng
        self.run = launch.of(entry)
        self.direction = {name: self.noise(name, program.grain) for name in wrt}
        for name in self.direction.keys() & launch.tied:
            self.direction[name] = self.direction[name][np.unique(launch.arguments[name], return_inverse=True)[1]]
        self.values = reference.outputs(program, launch, {})
        self.slopes = {}
        self.written = program.outputs

    def noise(self, name, grain=None):
        like = self.launch.arguments[name]
        drawn = self.rng.standard_normal(np.shape(like) or None)
        return (np.sign(drawn) if grain else drawn).astype(like.dtype) if np.ndim(like) else drawn

    def slope(self, step):
        if step not in self.slopes:
            shifts = ({name: h * along for name, along in self.direction.items()} for h in (step, -step))
            ahead, behind = (self.reference.outputs(self.program, self.launch, shift) for shift in shifts)
            self.slopes[step] = (ahead - behind) / (2 * step)
        return self.slopes[step]

    def tolerance(self, for_doubles):
        return (
            FLOATS_AGAINST_DOUBLES
            if self.program.is_single
            else SINGLE_PRECISION
            if self.program.grain
            else for_doubles
        )

    def require_values(self, what, arguments):
        error = distance(flattened(arguments, self.program.outputs), self.values)
        require(f"the value {what} equals the reference", error, self.tolerance(SAME))

    def require_slope(self, mode, error_against):
        grain, errors = self.program.grain, []
        tolerance = self.tolerance(DIFFERENCES)
        for step in [grain] if grain else STEPS:
            errors.append(error_against(self.slope(step)))
            if errors[-1] <= tolerance:
                return
        require(f"{mode} mode equals the reference", min(errors), tolerance)

    def plain(self):
        arguments = copied(self.launch.arguments)
        self.run(**arguments)
        self.require_values("of a plain run", arguments)

    def forward(self):
        arguments = copied(self.launch.arguments)
        tangents = uw.jvp(self.run, arguments, self.direction)
        self.require_values("in forward mode", arguments)
        self.written = [name for name in self.program.outputs if name in tangents]
        unwritten = {name: self.direction.get(name, 0 * arguments[name]) for name in self.program.outputs}
        tangent = flattened(unwritten | tangents, self.program.outputs)
        self.require_slope("forward", lambda slope: distance(tangent, slope))

    def reverse(self):
        arguments, wrt = copied(self.launch.arguments), list(self.direction)
        pullback = uw.vjp(
            self.run, arguments, wrt, copy=self.program.seed % 4 < 2, memory_budget=self.program.memory_budget
        )
        self.require_values("in reverse mode", arguments)
        if self.program.without_cotangent:
            self.pull_back(pullback, [name for name in self.written if name not in self.program.without_cotangent])
        self.pull_back(pullback, self.written)

    def pull_back(self, pullback, outputs):
        cotangents = {name: self.noise(name) * (name in outputs) for name in self.program.outputs}
        gradients, wrt = pullback({name: cotangents[name] for name in outputs}), list(self.direction)
        along = flattened(gradients, wrt).astype(np.float64) * flattened(self.direction, wrt)

        def error_against(slope):
            terms = np.concatenate([flattened(cotangents, self.program.outputs) * slope, -along])
            return abs(terms.sum()) / max(1.0, np.linalg.norm(terms))

        self.require_slope("reverse", error_against)


def load(programs, backend="cpu"):
    return uw.compile(together(programs), backend=backend), Reference(programs)


def verify(program, module, reference):
    """Returns "matched" or "refused", or raises a Violation for the first property that fails."""
    rng = np.random.default_rng([program.seed, 2])
    wrt = [name for name in program.inputs if name == program.inputs[0] or program.seed % 2 or rng.random() < 0.4]
    for launch in program.launches:
        comparison = Comparison(program, launch, module[program.name], reference, wrt, rng)
        comparison.plain()
        refusals = 0
        for mode in (comparison.forward, comparison.reverse):
            try:
                mode()
            except uw.CompileError:
                if not program.may_be_refused:
                    raise
                refusals += 1
        if refusals:
            return "refused"
    return "matched"


def require_no_findings(program, module):
    """In the program or its derivatives, where a race need not change a result."""
    for launch in program.launches:
        findings = uw.check(launch.of(module[program.name]), copied(launch.arguments), wrt=program.inputs)
        require_clean("it and its derivatives are clean", findings)
