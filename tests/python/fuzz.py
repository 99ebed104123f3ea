"""Compares random programs with their source as g++ builds it: python tests/python/fuzz.py --seeds 0:5000."""

import argparse
import multiprocessing
import os
import random
import sys
from collections import Counter, defaultdict
from dataclasses import replace

from kernel_properties import Violation, copied
from random_generators import GENERATORS, generator_of
from random_program import together
from reference import Reference, require_no_findings, verify

import unweave as uw

TIME_LIMIT_S = 60
BATCH = 200  # programs in one run of g++, which takes a second however few they are
PASSES = ("matched", "refused")


def backend_of(program, options):
    """A draw from the seed, since its remainders already choose the generator and the inputs."""
    return options.backend if random.Random(f"backend {program.seed}").random() < options.share else "interpreter"


def modules_of(programs, options):
    """By seed. Programs with the same backend and the same headers share one."""
    groups, modules = defaultdict(list), {}
    for program in programs:
        groups[backend_of(program, options), program.prelude].append(program)
    for (backend, _), group in groups.items():
        modules |= dict.fromkeys((program.seed for program in group), uw.compile(together(group), backend=backend))
    return modules


def report(programs, modules, reference, options, pipe):
    for program in programs:
        try:
            module = modules[program.seed]
            outcome = verify(program, module, reference)
            if options.check and outcome == "matched":
                require_no_findings(program, module)
            pipe.send((outcome, ""))
        except Violation as violation:
            pipe.send(violation.args)
        except Exception as error:
            pipe.send((type(error).__name__, str(error)))


def outcomes(programs, options):
    """The kind and the details of each. They run in a child process, and in a new one if that crashes or hangs."""
    modules, reference, done = modules_of(programs, options), Reference(programs), 0
    while done < len(programs):
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=report, args=(programs[done:], modules, reference, options, writer)
        )
        child.start()
        writer.close()
        try:
            while done < len(programs):
                done += 1
                if not reader.poll(TIME_LIMIT_S):
                    yield "hang", ""
                    break
                yield reader.recv()
        except EOFError:
            yield "crash", ""
        finally:
            child.kill()
            child.join()


def shorter_versions(lines, start):
    """Without the statement that begins at this line, and without just its braces."""
    if lines[start].lstrip().startswith("}"):
        return
    end = start
    if lines[start].endswith("{"):
        closing = lines[start].removesuffix(lines[start].lstrip()) + "}"
        end = next(i for i in range(start, len(lines)) if lines[i].startswith(closing))
    yield lines[:start] + lines[end + 1 :]
    if end > start:
        yield lines[:start] + lines[start + 1 : end] + lines[end + 1 :]


def is_valid(program):
    """Dropping a line may leave a race, or a read of unwritten memory, which would fail for another reason."""
    entry = uw.compile(together([program]))[program.name]
    return not any(uw.check(launch.of(entry), copied(launch.arguments)) for launch in program.launches)


def fails_with(kind, program, options):
    try:
        return is_valid(program) and next(outcomes([program], options))[0] == kind
    except (AssertionError, uw.CompileError, uw.LaunchError):  # it is no longer C++, or does not run
        return False


def reduced(program, kind, options):
    """Drops what it can, last line first, while the program fails in the same way."""
    for start in reversed(range(program.source.count("\n"))):
        versions = shorter_versions(program.source.splitlines(), start)
        candidates = (replace(program, source="\n".join(lines) + "\n") for lines in versions)
        program = next((candidate for candidate in candidates if fails_with(kind, candidate, options)), program)
    return program


def campaign(name, seeds, options):
    counts = Counter()
    for first in range(0, len(seeds), BATCH):
        programs = [GENERATORS[name].generate(seed) for seed in seeds[first : first + BATCH]]
        for program, (kind, details) in zip(programs, outcomes(programs, options), strict=True):
            counts[kind if kind in PASSES else "failed"] += 1
            if kind not in PASSES:
                print(f"{name} {program.seed} on {backend_of(program, options)}: {kind}: {details}", flush=True)
            if options.show and kind not in PASSES:
                print((reduced(program, kind, options) if options.reduce else program).source, flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:5000", metavar="FIRST:END", help="END is left out")
    parser.add_argument("--only", choices=GENERATORS, help="give every seed to this generator")
    parser.add_argument("--backend", default="cpu", help="interpreter is much quicker, and tests only the derivatives")
    parser.add_argument(
        "--share", type=float, default=1, help="of the programs for that backend; the rest are interpreted"
    )
    parser.add_argument("--check", action="store_true", help="also require that `check` finds nothing")
    parser.add_argument("--show", action="store_true", help="print each program that fails")
    parser.add_argument("--reduce", action="store_true", help="print a short form of it")
    options = parser.parse_args()
    options.show |= options.reduce
    os.environ["UNWEAVE_CACHE_DIR"] = ""  # nothing is compiled twice
    seeds, failed = range(*map(int, options.seeds.split(":"))), 0
    for name in [options.only] if options.only else GENERATORS:
        start = sum(os.times()[:4])
        counts = campaign(name, [seed for seed in seeds if options.only or generator_of(seed) == name], options)
        summary = ", ".join(f"{counts[kind]:4} {kind}" for kind in (*PASSES, "failed"))
        print(f"{name:8} {summary} in {sum(os.times()[:4]) - start:.0f} CPU seconds", flush=True)
        failed += counts["failed"]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
