"""What each command does. They print their reports, and return the exit status."""

import json
import math
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import unweave
from unweave import _core, _listing
from unweave._cli_files import make_rule, require_apart
from unweave._cli_values import files_named, gather_arguments, parse_arguments, parse_value, split_assignment
from unweave._errors import ArgumentError, Error
from unweave._module import FilePath

FAILED_CHECK = 1


def list_entries(options: Namespace) -> int:
    module = _load(options)
    entries, skipped = _listing.list_entries(module, options.entry), module._native.skipped_includes()
    _report(
        options, {"entries": entries, "skipped_includes": skipped}, _listing.as_text(options.file, entries, skipped)
    )
    return 0


def run(options: Namespace) -> int:
    entry, arguments = _bind(options)
    arrays = dict(_arrays_in(arguments))
    before = {name: array.tobytes() for name, array in arrays.items()}
    saved = {} if options.save is None else {Path(options.save, f"{name}.npy"): a for name, a in arrays.items()}
    require_apart([*saved], [*_sources(entry._module, options), *files_named([*options.arguments, *options.symbol])])
    entry(**arguments)
    if options.save is not None:
        Path(options.save).mkdir(parents=True, exist_ok=True)
    for path, array in saved.items():
        np.save(path, array)
    changed = {name: array for name, array in arrays.items() if array.tobytes() != before[name]}
    lines = [_summary_line(name, array) for name, array in changed.items()]
    summaries = {name: _summary(array) for name, array in changed.items()}
    _report(options, {"changed": summaries}, "\n".join(lines) or "no array was changed")
    return 0


def check(options: Namespace) -> int:
    findings = unweave.check(*_bind(options), options.wrt, non_finite=options.non_finite)
    _report(options, findings, "\n\n".join(map(str, findings)) or "nothing was found")
    return FAILED_CHECK if findings else 0


def gradcheck(options: Namespace) -> int:
    module = _load(options)
    entry = _entry(module, options)
    _set_symbols(module, options, np.random.default_rng(options.seed))
    report = unweave.gradcheck(
        entry,
        gather_arguments(options.arguments, lambda _, text: text),
        options.wrt,
        launch=_launch(entry, options.grid, options.block, options.shared),
        sizes=dict(options.size),
        trials=options.trials,
        seed=options.seed,
        tolerance=options.tolerance,
        check=options.check,
        **_audit_options(module, options),
    )
    _report(options, report, str(report))
    return 0 if report.ok else FAILED_CHECK


def _audit_options(module: unweave.Module, options: Namespace) -> dict[str, Any]:
    if options.backward is None:
        if given := [name for name, value in vars(options).items() if name.startswith("backward_") and value]:
            raise ArgumentError(f"--{given[0].replace('_', '-')} needs --backward")
        return {}
    if options.backward_file is not None:
        lines: dict[str, Any] = {"grid_barrier": [], "evaluated_loop": []}  # those are of the other file
        module = _load(Namespace(**vars(options) | lines | {"file": options.backward_file}))
    backward = module[options.backward]
    shape = [options.backward_grid, options.backward_block, options.backward_shared]
    if backward.is_kernel:
        shape = [own or same for own, same in zip(shape, [options.grid, options.block, options.shared], strict=True)]
    return {
        "backward": backward,
        "backward_launch": _launch(backward, *shape),
        "backward_args": gather_arguments(options.backward_arg, lambda _, text: text),
        "accumulates": options.backward_writes and options.backward_writes == "adds",
    }


def grad(options: Namespace) -> int:
    if options.depfile is not None and options.output is None:
        raise ArgumentError("--depfile lists what the output depends on\nhelp: give -o too")
    module = _load(options)
    text = unweave.emit_cuda(
        _entry(module, options),
        options.mode,
        options.wrt,
        outputs=options.outputs,
        overwrite=options.overwrite,
        block=options.block,
        alias=[split_assignment(pair) for pair in options.alias],
        checkpoints=options.checkpoints,
        memory_budget=options.memory_budget,
    )
    sources = _sources(module, options)
    require_apart([path for path in (options.output, options.depfile) if path is not None], sources)
    rule = None if options.depfile is None else make_rule(options.output, sources)
    if options.output is None:
        print(text, end="")
    else:
        Path(options.output).write_text(text)
    if rule is not None:
        Path(options.depfile).write_bytes(rule)
    return 0


def _sources(module: unweave.Module, options: Namespace) -> list[FilePath]:
    """Those read so far. A host function may include more than the kernels do."""
    return [options.file, *module._native.included_files()]


def explain(options: Namespace) -> int:
    plan = unweave.explain(*_bind(options), options.wrt)
    _report(options, plan, str(plan))
    return 0


def show_ir(options: Namespace) -> int:
    mode = _core.Mode[options.mode or ("reverse" if options.wrt else "primal")]
    stage = _core.Stage[options.stage]
    if mode is not _core.Mode.primal and stage in (_core.Stage.lowered, _core.Stage.simplified):
        raise ArgumentError(f"the stage '{stage.name}' comes before differentiation\nhelp: use --stage host")
    entry, arguments = _bind(options, grid=1, block=256)
    print(entry._native.listing(((), arguments) if arguments else None, mode, stage, options.wrt).rstrip())
    return 0


_PROBE = """
#include <cmath>
__global__ void square(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] * std::fabs(x[threadIdx.x]); }
"""


def doctor(options: Namespace) -> int:
    found = _core.describe_installation()
    checks = {
        "unweave": (True, found.version),
        "clang": (True, found.clang_version),
        "clang headers": (bool(found.builtin_headers), found.builtin_headers or "missing: install clang-22"),
        "rules header": (Path(unweave.include_dir(), "unweave", "rules.h").exists(), "-I" + unweave.include_dir()),
        "C++ headers": (True, found.host_headers or "not available: a source that includes them needs g++"),
        "cache": (True, found.cache or "off"),
        "processor": (True, found.target),
        "cpu": _try_gradient("cpu"),
        "interpreter": _try_gradient("interpreter"),
        # A machine need not have a GPU.
        "cuda": (True, found.gpu if found.has_gpu else "not available: " + found.gpu.partition("\n")[0]),
    }
    lines = [f"{'ok' if ok else 'FAIL':6}{name:15}{detail}" for name, (ok, detail) in checks.items()]
    _report(options, {name: {"ok": ok, "detail": detail} for name, (ok, detail) in checks.items()}, "\n".join(lines))
    return 0 if all(ok for ok, _ in checks.values()) else FAILED_CHECK


def _try_gradient(backend: str) -> tuple[bool, str]:
    x = np.arange(32, dtype=np.float32)
    try:
        pullback = unweave.vjp(unweave.compile(_PROBE, backend=backend).square[1, 32], (x, np.zeros_like(x)), ["x"])
        is_right = np.array_equal(pullback({"y": np.ones_like(x)})["x"], 2 * x)
    except Error as error:
        return False, str(error)
    return is_right, f"a test kernel's gradient is {'right' if is_right else 'wrong'}"


def _load(options: Namespace) -> unweave.Module:
    defines = {name: body if equals else None for name, equals, body in (d.partition("=") for d in options.defines)}
    return unweave.load(
        options.file,
        options.include_dirs,
        defines,
        getattr(options, "backend", None),
        skip_includes=options.skip_include,
        evaluated_loops=options.evaluated_loop,
        grid_barriers=options.grid_barrier,
    )


def _entry(module: unweave.Module, options: Namespace) -> unweave.Entry:
    if options.entry is None and len(module.entries) != 1:
        raise ArgumentError(
            f"choose an entry with --entry\nhelp: {options.file} has: {', '.join(module.entries) or 'none'}"
        )
    return module[module.entries[0] if options.entry is None else options.entry]


def _bind(options: Namespace, grid: Any = None, block: Any = None) -> tuple[unweave.Entry, dict[str, Any]]:
    """The entry with its launch shape, and its arguments. `grid` and `block` are a kernel's defaults."""
    module = _load(options)
    entry = _entry(module, options)
    if not entry.is_kernel:
        grid = block = None
    if launch := _launch(entry, options.grid or grid, options.block or block, options.shared):
        entry = entry[launch]
    rng = np.random.default_rng(options.seed)
    _set_symbols(module, options, rng)
    dtypes = {parameter.name: parameter.pointee for parameter in entry._native.parameters()}
    return entry, parse_arguments(options.arguments, dtypes, rng)


def _launch(entry: unweave.Entry, grid: Any, block: Any, shared: Any) -> tuple[Any, Any, Any] | None:
    """None for a host function."""
    if entry.is_kernel and grid and block:
        return grid, block, shared
    if entry.is_kernel:
        raise ArgumentError(f"the kernel '{entry.name}' needs a launch shape\nhelp: give --grid and --block")
    if grid or block or shared:
        raise ArgumentError(f"'{entry.name}' is a host function\nhelp: leave out --grid, --block and --shared")
    return None


def _set_symbols(module: unweave.Module, options: Namespace, rng: np.random.Generator) -> None:
    for assignment in options.symbol:
        _set_symbol(module, *split_assignment(assignment), rng)


def _set_symbol(module: unweave.Module, name: str, text: str, rng: np.random.Generator) -> None:
    variable = module.symbol(name)
    value = np.asarray(parse_value(name, text, str(variable.dtype), rng))
    try:
        if value.dtype.kind == "i" and variable.dtype.kind in "iu":
            value = np.array(value.tolist(), variable.dtype)  # which refuses what is out of range
        np.copyto(variable, value.reshape(variable.shape), casting="same_kind")
    except (OverflowError, TypeError, ValueError) as problem:
        raise ArgumentError(f"cannot set '{name}' to '{text}': {problem}") from None


def _arrays_in(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            yield prefix + name, value
        elif isinstance(value, dict | tuple):
            members = value if isinstance(value, dict) else {str(i): item for i, item in enumerate(value)}
            yield from _arrays_in(members, f"{prefix}{name}.")


def _summary(array: NDArray[Any]) -> dict[str, Any]:
    """The statistics are of the finite elements."""
    summary: dict[str, Any] = {"dtype": str(array.dtype), "shape": list(array.shape)}
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind in "biuf":
        finite = array[np.isfinite(array)]
        summary["not_finite"] = array.size - finite.size
        if finite.size:
            summary |= {
                "min": finite.min().item(),
                "mean": (finite / float(finite.size)).sum(dtype=float).item(),
                "max": finite.max().item(),
            }
    return summary


def _summary_line(name: str, array: NDArray[Any]) -> str:
    summary = _summary(array)
    parts = [f"{name}: {array.dtype}[{'x'.join(map(str, array.shape))}]"]
    parts += [f"{key} {summary[key]:.6g}" for key in ("min", "mean", "max") if key in summary]
    if summary.get("not_finite"):
        parts.append(f"{summary['not_finite']} not finite")
    return "  ".join(parts) + "\n  " + np.array2string(array.ravel(), threshold=8, edgeitems=4, max_line_width=120)


def _report(options: Namespace, data: object, text: str) -> None:
    print(json.dumps(_plain(data), indent=2) if options.json else text)


def _plain(data: Any) -> Any:
    """A report becomes a dict of its public attributes. JSON has no NaN or infinity, so those become texts."""
    if isinstance(data, float) and not math.isfinite(data):
        return str(data)
    if isinstance(data, str | int | float | None):
        return data
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if not isinstance(data, dict):
        data = {name: getattr(data, name) for name in dir(data) if not name.startswith("_")}
    return {name: _plain(value) for name, value in data.items()}
