"""The stages of the bundle and their jobs, with what is most worth knowing first. It loads no GPU library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gpu_bundle.workers import Job

BUNDLE = Path(__file__).resolve().parents[2]
SMOKE_CASE = "gelu"
PEERS = ("eager", "compile")
ARRAY_FEATURES = ("vjp", "streams", "halves", "overlap")


@dataclass
class Stage:
    weight: int  # its part of the time
    groups: list  # of jobs, which run on every core
    timings: list = field(default_factory=list)  # jobs that then run alone, unless a namesake has not passed
    ratio: Callable | None = None  # of the figures in one row of the table
    caption: str = ""


def files_in(folder, options):
    """The variants of each name that the options select."""
    variants = {}
    for path in sorted((BUNDLE / folder).glob("*.*.cu")):
        name, variant, _ = path.name.split(".")
        variants.setdefault(name, []).append(variant)
    names = [name for name in variants if not options.only or name in options.only]
    count = min(options.sample or len(names), len(names))
    return {name: variants[name] for name in (names[i * len(names) // count] for i in range(count))}


def array_job(library, feature):
    return Job(f"{library}.{feature}", "gpu_bundle.arrays:check", (library, feature))


def case_job(name, variant, tool=None):
    return Job(f"{name}.{variant}", "gpu_bundle.cases:check", (name, variant, tool), is_contained=True)


def smoke(options):
    jobs = [
        Job("machine", "gpu_bundle.machine:describe"),
        Job(f"{SMOKE_CASE}.jit", "gpu_bundle.jit:check", (SMOKE_CASE,)),
        case_job(SMOKE_CASE, "reverse"),
        array_job("mock" if options.emulate else "torch", "vjp"),
    ]
    return Stage(0, [[job] for job in jobs])


def features(options):
    libraries = ("torch", "cupy", "mock") if options.emulate else ("torch", "cupy")
    groups = [[array_job(library, feature) for feature in ARRAY_FEATURES] for library in libraries]
    groups += [
        [Job("torch.compile", "gpu_bundle.frameworks:torch_compile", is_slow=True)],
        [Job(f"torch.{kind}", "gpu_bundle.frameworks:torch_halves", (kind,)) for kind in ("float16", "bfloat16")],
        [Job("torch.graph", "gpu_bundle.frameworks:torch_graph")],
        [Job(f"jax.{kind}", "gpu_bundle.frameworks:jax_gradient", (kind,)) for kind in ("float32", "bfloat16")],
        [Job("emitted.halves", "gpu_bundle.arrays:check_emitted_halves", is_contained=True)],
    ]
    return Stage(
        6, [[job for job in group if not options.only or {*job.name.split(".")} & {*options.only}] for group in groups]
    )


def jit(options):
    names = [name for name, variants in files_in("cases", options).items() if "reverse" in variants]
    return Stage(5, [[Job(name, "gpu_bundle.jit:check", (name,))] for name in names])


def cases(options):
    files = files_in("cases", options)
    return Stage(7, [[case_job(name, variant) for variant in variants] for name, variants in files.items()])


def pairs(options):
    names = files_in("pairs", options)
    return Stage(
        13,
        [[Job(name, "gpu_bundle.pairs:check", (name,), is_slow=True, is_contained=True)] for name in names],
        [Job(name, "gpu_bundle.pairs:measure", (name,), is_contained=True) for name in names],
        lambda ms: (min(ms["adding"], ms["overwrite"]) - ms["forward"]) / (ms["by_hand"] - ms["forward"]),
        "the ratio is unweave's better time over that by hand, each less the forward function's; lower is better",
    )


def workloads(options):
    def job(name, contender, function):
        is_peer = contender in PEERS
        target = f"gpu_bundle.workloads:{function}"
        return Job(f"{name}.{contender}", target, (name, contender), is_slow=True, is_optional=is_peer)

    names = files_in("workloads", options)
    groups = [[job(name, "unweave", "check")] for name in names]
    # This fills PyTorch's cache, so that little is compiled while nothing else may run.
    groups += [[job(name, "compile", "warm_up")] for name in names if "compile" in options.peers]
    return Stage(
        12,
        groups,
        [job(name, contender, "measure") for contender in ("unweave", *options.peers) for name in names],
        lambda ms: min(ms[peer] for peer in PEERS if peer in ms) / ms["unweave"],
        f"at scale {options.scale:g}; the ratio is the fastest peer's time over unweave's; higher is better",
    )


def sanitized(tool):
    def stage(options):
        files, modes = files_in("cases", options), ("reverse", "forward")
        return Stage(5, [[case_job(name, mode, tool) for mode in modes if mode in files[name]] for name in files])

    return stage


STAGES = {
    "smoke": smoke,
    "features": features,
    "jit": jit,
    "cases": cases,
    "pairs": pairs,
    "workloads": workloads,
    "memcheck": sanitized("memcheck"),
    "racecheck": sanitized("racecheck"),
}
