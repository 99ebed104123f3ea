"""Compiles emitted files with nvcc, runs them on the emulator, and reads them back.

Many files go into one run of a compiler, each in a namespace, and what it makes is kept by the hash of its input.
The GPU bundle uses this too, on a machine that has neither unweave nor pytest.
"""

import contextlib
import hashlib
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

ORACLE = Path(__file__).parents[1] / "conformance" / "oracle" / "include"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unweave-tests"
ORDERS = ("up", "down", "shuffle")

NVCC = ("nvcc", "-Werror=all-warnings", "-Xcompiler=-Wall,-Werror", "-Xptxas=-v", "-c")
ARCHITECTURES = ("-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_90,code=sm_90")
EMULATOR = ("g++", "-std=c++17", "-O0", "-w", "-fno-strict-aliasing", "-ffp-contract=off", f"-I{ORACLE}")
SANITIZER = ("-fsanitize=signed-integer-overflow,shift,integer-divide-by-zero,bounds,alignment,float-cast-overflow",)


@cache
def _version(compiler):
    headers = "".join(path.read_text() for path in sorted(ORACLE.rglob("*.h"))) if compiler == "g++" else ""
    return subprocess.run([compiler, "--version"], capture_output=True, text=True, check=True).stdout + headers


def compiled(command, source, suffix):
    """The path of what the command makes of the source, and what it says about that."""
    words = [word for word in command if not word.startswith("-I")]
    folder = CACHE / hashlib.sha256(repr((words, _version(command[0]), source)).encode()).hexdigest()[:32]
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            work = Path(scratch, "work")
            work.mkdir()
            (work / f"source{suffix}").write_text(source)
            done = subprocess.run([*command, f"source{suffix}", "-o", "made"], cwd=work, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[:4000]
            (work / "log").write_text(done.stderr)
            with contextlib.suppress(OSError):  # another process has made it meanwhile
                work.rename(folder)
    return folder / "made", (folder / "log").read_text()


def _together(files):
    includes = sorted({line for text in files.values() for line in re.findall(r"^#include .*", text, re.M)})
    bodies = (
        f'namespace file_{name} {{\n#line 1 "{name}.cu"\n' + re.sub(r"^#include .*", "", text, flags=re.M) + "}"
        for name, text in files.items()
    )
    return "\n".join([*includes, *bodies, ""])


def _in_batches(files, work, size=48):
    """What `work` gives for the batch that each file is in."""
    names = list(files)
    count = -(-len(names) // size)
    batches = [{name: files[name] for name in names[first::count]} for first in range(count)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return {name: made for batch, made in zip(batches, pool.map(work, batches), strict=True) for name in batch}


def compile_with_nvcc(files):
    """Fails on any warning. Returns what ptxas says of each file's batch."""
    logs = _in_batches(files, lambda batch: compiled(NVCC + ARCHITECTURES, _together(batch), ".cu")[1])
    assert not any("warning" in log for log in logs.values())
    return logs


def launchers(text):
    """The names of each launcher's parameters, leaving out the stream and the residuals."""
    found = re.findall(r"^cudaError_t (\w+)\((.*?)\) \{", text.rpartition("}  // namespace")[2], re.M | re.S)
    return {
        name: [word.split()[-1] for word in words.split(",") if not re.search("cudaStream_t|_residuals", word)]
        for name, words in found
    }


def counts_of(arguments, text):
    """The `p_count` of every argument, in the elements that the file declares."""
    scalars = {name: int(size) for name, size in re.findall(r"(\w+)_count \* sizeof\([a-z]+([234])\)", text)}
    return {f"{name}_count": np.size(value) // scalars.get(name, 1) for name, value in arguments.items()}


def kernels(text):
    found = re.findall(
        r"^(template <bool \w+>\n)?__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", text, re.M
    )
    return [name + flag for template, name in found for flag in (("<true>", "<false>") if template else ("",))]


def _main(files):
    lines = ["int main(int, char** words) {", "std::string file = words[1];", "while (oracle::next_round(words + 2)) {"]
    for name, text in files.items():
        residuals = re.search(r"^struct (\w+_residuals) ", text, re.M)
        lines += [f'if (file == "{name}") {{', f"using namespace file_{name};"]
        lines += [f'oracle::kernel_names[(void*)&{k}] = "{k}";' for k in kernels(text) if k != "store_one"]
        lines += [f"{residuals[1] if residuals else 'std::nullptr_t'} residuals{{}};"]
        lines += [*(f"oracle::call(residuals, {launcher});" for launcher in launchers(text)), "}"]
    return "\n".join([*lines, "}", "return oracle::finish();", "}", ""])


def with_emulated_shared_memory(source):
    return re.sub(r"extern __shared__ \S+ char (\w+)\[\];", r"char* \1 = oracle::dynamic_shared;", source)


def _build_emulator(files):
    source = re.sub(r"(\w+(?:<[\w ]+>)?)<<<(.*?)>>>", r"oracle::Launch(\1, \2)", _together(files), flags=re.S)
    command = (*EMULATOR, *SANITIZER, "-fno-sanitize-recover=all")
    return compiled(command, f"#include <launchers.h>\n{with_emulated_shared_memory(source)}{_main(files)}", ".cpp")[0]


@dataclass
class Outcome:
    buffers: dict
    returned: list
    synchronized: int
    launches: list
    output: str
    milliseconds: float  # for a round of all the launchers, with ORACLE_ROUNDS


@dataclass
class Program:
    name: str
    text: str
    path: Path
    prefix: tuple = ()  # a command to run it under

    def run(self, launch, values, order="up", **environment):
        """Calls the file's launchers in turn. One array given twice is one buffer. Fails if memory leaks.

        `launch` is None for a host function.
        """
        shape = [] if launch is None else [*_dim3(launch[0]), *_dim3(launch[1]), launch[2]]
        paths = {id(value): name for name, value in values.items() if isinstance(value, np.ndarray)}
        words = []
        for names in filter(None, launchers(self.text).values()):
            words += shape
            for name in names[3:] if shape else names:
                value = values[name if name in values else name.replace("_2", "")]  # a reserved name gets a number
                words.append("null" if value is None else paths.get(id(value)) or value + 0)
        with tempfile.TemporaryDirectory() as work:
            for path in paths.values():
                values[path].tofile(Path(work, path))
            environment = {"ORACLE_ORDER": order} | {f"ORACLE_{k.upper()}": str(v) for k, v in environment.items()}
            inherited = {name: value for name, value in os.environ.items() if not name.startswith("ORACLE_")}
            command = [*self.prefix, self.path, self.name, *map(str, words)]
            done = subprocess.run(
                command, cwd=work, env=inherited | environment, capture_output=True, text=True, timeout=300
            )
            assert done.returncode == 0, f"it ended with status {done.returncode}: {done.stderr}{done.stdout[-2000:]}"
            events = [line.split() or [""] for line in done.stdout.splitlines()]
            last = {event[0]: event[1:] for event in events}
            assert last["leaked"] == ["0"]
            return Outcome(
                {
                    name: np.fromfile(Path(work, paths[id(value)]), value.dtype).reshape(value.shape)
                    for name, value in values.items()
                    if id(value) in paths
                },
                [int(event[1]) for event in events if event[0] == "returned"],
                int(last["synchronized"][0]),
                [_launch(Path(work), *event[1:]) for event in events if event[0] == "launch"],
                done.stdout,
                float(last["milliseconds"][0]),
            )

    def findings(self, outcome):
        """What uw.check finds in each kernel's first launch in a traced run, when our own front end reads the file."""
        import unweave as uw

        assert outcome.launches
        module, found = uw.compile(self.text, path=f"{self.name}.cu"), []
        first = {launch[0]: launch for launch in reversed(outcome.launches)}
        for name, shape, words in first.values():
            kernel = module[name]
            arguments = [_argument(*pair) for pair in zip(kernel._native.parameters(), words, strict=True)]
            found += map(str, uw.check(kernel[shape], arguments))
        return found


def _dim3(sizes):
    return [*np.atleast_1d(sizes), 1, 1][:3]


def _launch(work, name, *words):
    sizes = [int(word) for word in words[:7]]
    traced = [re.fullmatch(r"(traced\d+)\+(\d+)", word) or word for word in words[7:]]
    arguments = [
        word if isinstance(word, str) else np.fromfile(work / word[1], np.uint8)[int(word[2]) :] for word in traced
    ]
    return name, (sizes[:3], sizes[3:6], sizes[6]), arguments


def _argument(parameter, word):
    if isinstance(word, np.ndarray):
        return word.view(parameter.pointee or np.uint8)
    if word == "null":
        return None
    return float(word) if parameter.type in ("float", "double") else int(word)


def emulate(files):
    programs = _in_batches(files, _build_emulator)
    return {name: Program(name, text, programs[name]) for name, text in files.items()}


def build_for_gpu(files, architecture="native", size=48):
    """As `emulate`, with nvcc. The header is pasted in, so that it finds CUDA's own headers and not the emulator's."""
    header = (ORACLE / "launchers.h").read_text().replace("#pragma once", "")
    command = ("nvcc", "-std=c++17", "-O2", "-lineinfo", f"-arch={architecture}")
    programs = _in_batches(
        files, lambda some: compiled(command, header + _together(some) + _main(some), ".cu")[0], size
    )
    return {name: Program(name, text, programs[name]) for name, text in files.items()}
