"""Compares random programs with their source as g++ builds it: python tests/python/fuzz.py --seeds 0:5000."""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from dataclasses import replace

from kernel_properties import Violation
from random_generators import GENERATORS, generator_of
from reference import load, require_no_findings, verify

import unweave as uw

TIME_LIMIT_S = 60
BATCH = 100
PASSES = ("matched", "refused")


def report(programs, built, options, pipe):
    for program in programs:
        try:
            outcome = verify(program, *built)
            if options.check and outcome == "matched":
                require_no_findings(program, built[0])
            pipe.send((outcome, ""))
        except Violation as violation:
            pipe.send(violation.args)
        except Exception as error:
            pipe.send((type(error).__name__, str(error)))


def outcomes(programs, options):
    """The kind and the details of each. They run in a child process, and in a new one if that crashes or hangs."""
    built, done = load(programs, options.backend), 0
    while done < len(programs):
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(
            target=report, args=(programs[done:], built, options, writer)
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


def fails_with(kind, program, options):
    try:
        return next(outcomes([program], options))[0] == kind
    except (AssertionError, uw.CompileError):  # it is no longer C++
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
                print(f"{name} {program.seed}: {kind}: {details}", flush=True)
            if options.show and kind not in PASSES:
                print((reduced(program, kind, options) if options.reduce else program).source, flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:5000", metavar="FIRST:END", help="END is left out")
    parser.add_argument("--only", choices=GENERATORS, help="give every seed to this generator")
    parser.add_argument("--backend", default="cpu", help="interpreter is much quicker, and tests only the derivatives")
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
