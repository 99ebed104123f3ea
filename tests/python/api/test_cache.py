"""The disk cache. A hit shows in that no file is written: everything that is compiled would be stored."""

import multiprocessing
import os
import resource
import signal

import pytest
from kernels import floats, raises, zeros

import unweave as uw

SOURCE = """
#include "factor.h"
#if __has_include("optional.h")
#include "optional.h"
#endif
#include "missing.h"
template <int Power> __global__ void f(const float* x, float* y) {
  assert(x[threadIdx.x] > 0);
  y[threadIdx.x] = FACTOR * EXTRA * powf(x[threadIdx.x], Power + 0.5f);
}"""
FORK = multiprocessing.get_context("fork")


class Project:
    def __init__(self, root):
        self.root, self.cache = root, root / "cache"
        for folder in ("first", "second"):
            (root / folder).mkdir()
        self.write("f.cu", SOURCE)
        self.write("second/factor.h", "#define FACTOR 2")

    def write(self, name, text):
        (self.root / name).write_text(text + "\n")

    def load(self, extra=1, skipped=("missing.h",)):
        folders = [self.root / "first", self.root / "second"]
        return uw.load(self.root / "f.cu", folders, {"EXTRA": extra}, skip_includes=skipped)

    def factor(self, module=None, x=4):
        """As the gradient shows it."""
        pullback = uw.vjp((module or self.load())["f<1>"][1, 1], (floats(x), zeros(1)))
        return round(float(pullback({"y": floats(1)})["x"][0]) / 3, 4)

    def files(self):
        return {path: path.stat().st_ino for path in self.cache.glob("*/*")}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("UNWEAVE_CACHE_DIR", str(tmp_path / "cache"))
    return Project(tmp_path)


def exit_codes(*targets):
    processes = [FORK.Process(target=target, daemon=True) for target in targets]
    for process in processes:
        process.start()
    for process in processes:
        process.join(200)
    return [process.exitcode for process in processes]


def test_a_second_load_compiles_nothing_and_keeps_its_messages(project):
    assert project.factor() == 2
    before = project.files()
    assert project.factor() == 2 and project.load().skipped_includes == ["missing.h"]
    with raises(uw.LaunchError, "f.cu:8", "assertion failed"):
        project.factor(x=-1)
    assert before and project.files() == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.cu", SOURCE.replace("FACTOR *", "3 *")),
        ("second/factor.h", "#define FACTOR 3"),
        ("first/factor.h", "#define FACTOR 3"),
        ("factor.h", "#define FACTOR 3"),
        ("second/optional.h", "#undef FACTOR\n#define FACTOR 3"),
        ("second/missing.h", "#undef FACTOR\n#define FACTOR 3"),
    ],
)
def test_a_file_that_changes_or_appears_is_noticed(project, name, text):
    assert project.factor() == 2
    project.write(name, text)
    assert project.factor() == 3


def test_options_are_part_of_the_key(project):
    assert [project.factor(project.load(extra)) for extra in (1, 5)] == [2, 10]
    with raises(uw.CompileError, "'missing.h' was not found"):
        project.load(skipped=())


def test_a_module_keeps_the_headers_that_it_was_loaded_with(project):
    project.load()
    module = project.load()
    project.write("second/factor.h", "#define FACTOR 3")
    assert [project.factor(module), project.factor()] == [2, 3]


def test_pointers_to_functions_agree_between_entries_whichever_came_first(project):
    source = """
    __device__ float one() { return 1; }
    __device__ float two() { return 2; }
    __device__ float (*chosen)() = one;
    __global__ void choose() { chosen = two; }
    __global__ void other(float* y, int n) { float (*table[])() = {two, one}; *y = table[n]() + chosen(); }"""
    y = zeros(1)
    for order in (["choose"], ["other", "choose"]):
        module = uw.compile(source)
        entries = {name: module[name][1, 1] for name in order}
    entries["choose"]()
    entries["other"](y, 0)
    assert y == 4


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]]
)
def test_a_corrupt_entry_is_made_again(project, damage):
    project.factor()
    before = project.files()
    for path in before:
        path.write_bytes(damage(path.read_bytes()))
    assert project.factor() == 2
    assert all(project.files()[path] != inode for path, inode in before.items())


def test_an_entry_that_others_could_have_written_is_not_loaded(project):
    project.factor()
    for path in project.files():
        path.chmod(0o666)
    assert project.factor() == 2
    assert all(path.stat().st_mode & 0o777 == 0o600 for path in project.files())


@pytest.mark.parametrize("folder", ["", "f.cu/cache", "read-only"])
def test_no_folder_or_one_that_cannot_be_written_is_no_error(project, monkeypatch, folder):
    (project.root / "read-only").mkdir(0o500)
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("UNWEAVE_CACHE_DIR", folder)
    assert project.factor() == 2
    assert not project.files()


def test_the_size_is_bounded_and_only_entries_are_removed(project, monkeypatch):
    monkeypatch.setenv("UNWEAVE_CACHE_MB", "2")
    for shard in range(64):
        (project.cache / f"{shard:02}").mkdir(parents=True)
        for name in ("notes.txt", "unweave-old"):
            (project.cache / f"{shard:02}" / name).write_bytes(bytes(2**21 // 64))
    assert project.factor() == 2
    entries = list(project.cache.glob("*/unweave-*"))
    assert sum(path.stat().st_size for path in entries) <= 2**21
    assert any(path.name != "unweave-old" for path in entries) and len(list(project.cache.glob("*/notes.txt"))) == 64


def test_a_process_that_is_killed_while_writing_does_no_harm(project):
    def die_in_the_middle_of_a_file():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        project.factor()

    assert exit_codes(die_in_the_middle_of_a_file) == [-signal.SIGXFSZ]
    assert [path.stat().st_size for path in project.files()] == [100]
    assert project.factor() == 2


def test_eight_processes_fill_it_at_once(project):
    barrier = FORK.Barrier(8)

    def fill():
        barrier.wait(200)
        os._exit(project.factor() != 2)

    assert exit_codes(*[fill] * 8) == [0] * 8
    filled = project.files()
    assert project.factor() == 2 and project.files() == filled
    assert not any(path.suffix for path in filled)
