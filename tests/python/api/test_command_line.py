import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kernels import SOURCE, floats

from unweave._cli import execute

SCALE = "k.cu --entry scale --grid 2 --block 4"


@pytest.fixture
def unweave(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds k.cu, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("k.cu").write_text(SOURCE)

    def command(line, status=0):
        try:
            actual = execute(shlex.split(line))
        except SystemExit as exit:
            actual = exit.code
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed.err if status else printed.out

    return command


@pytest.mark.parametrize("command", ["", "list", "run", "ir", "explain", "doctor"])
def test_the_example_in_the_help_works(unweave, command):
    Path("scale.cu").write_text(SOURCE)
    Path("norm.cu").write_text(SOURCE)
    assert unweave(unweave(f"{command} --help").split("example:\n  unweave ")[1].splitlines()[0])


def test_list(unweave):
    Path("k.cu").write_text("""#include <absent.h>
    __global__ void fine(float* x, int n) { *x *= n; }
    __global__ void broken(absent_t* x) {}
    template <class T> __global__ void racy(T* x, T* y) { *y = atomicAdd(x, *y); }""")
    assert "k.cu:1:1: error: 'absent.h' was not found" in unweave("list k.cu", status=2)
    listing = "list k.cu --skip-include absent.h"
    assert unweave(listing).splitlines()[:6] == [
        "k.cu:1: note: 'absent.h' was not found",
        "k.cu:2: fine(float* x, int n)",
        "  fine can be differentiated",
        "k.cu:3: broken(absent_t* x)",
        "  broken cannot be differentiated",
        "    k.cu:3:28: error: unknown type name 'absent_t'",
    ]
    report = json.loads(unweave(f"{listing} --json"))
    assert [(entry["name"], entry["differentiable"]) for entry in report["entries"]] == [
        ("fine", True),
        ("broken", False),
        ("racy", None),
    ]
    assert report["entries"][0]["parameters"] == {"x": "float*", "n": "int"}
    assert [include["name"] for include in report["skipped_includes"]] == ["absent.h"]
    (racy,) = json.loads(unweave(f"{listing} --entry racy<float> --json"))["entries"]
    assert racy["differentiable"] is False
    assert "launch" in racy["reason"]
    assert "no kernel or host function named 'finer'" in unweave(f"{listing} --entry finer", status=2)


def test_run_reads_reports_and_saves(unweave):
    np.save("x.npy", floats(1, 2, np.inf))
    report = json.loads(unweave(f"run {SCALE} x=x.npy a=-2 y=zeros:3 n=3 --save out --json"))
    assert report == {
        "changed": {"y": {"dtype": "float32", "shape": [3], "not_finite": 1, "min": -8, "mean": -5, "max": -2}}
    }
    assert np.load("out/y.npy").tolist() == [-2, -8, -np.inf]
    assert unweave(f"run {SCALE} x=arange:2x2 a=1 y=ones:4 n=4").startswith("y: float32[4]  min 0  mean 3.5  max 9\n")


def test_random_arguments_follow_the_seed(unweave):
    line = f"run {SCALE} x=randn:8 a=1 y=zeros:8 n=8"
    assert unweave(line) == unweave(line) != unweave(f"{line} --seed 1")


def test_structs_symbols_macros_and_includes(unweave):
    Path("headers").mkdir()
    Path("headers/params.h").write_text("struct Params { int n; float2 v; };")
    Path("p.cu").write_text("""#include "params.h"
    __constant__ int offset;
    __global__ void k(Params p, const int* ones, const float* unused, double* y) {
      *y = p.n * p.v.y + offset + EXTRA + *ones;
    }""")
    unweave(
        "run p.cu -Iheaders -D EXTRA=1000 --symbol offset=100 --grid 1 --block 1x1 "
        "p.n=2 p.v=0,3.5 ones=ones:1 unused=null y=zeros:1 --save ."
    )
    assert np.load("y.npy").tolist() == [1108]


def test_explain(unweave):
    line = f"explain {SCALE} x=zeros:8 a=1 y=zeros:8 n=8 --wrt x"
    assert "d_x" in unweave(line)
    assert json.loads(unweave(f"{line} --json"))["kernels"][0]["gradients"] == [
        {"name": "d_x", "methods": ["plain add"]}
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--stage lowered", "launch"),
        ("--stage simplified", "noalias"),
        ("--wrt x", "%d_x"),
        ("--mode forward", "%d_y"),
        ("--stage kernel --block 8x4", "block=8x4x1"),
        ("--stage llvm", "fmul"),
        ("--stage assembly --wrt a x=zeros:8 a=1 y=zeros:8 n=8", "ret"),
    ],
)
def test_ir(unweave, options, expected):
    assert expected in unweave(f"ir k.cu --entry scale {options}")


def test_grad_lists_the_files_that_it_read(unweave):
    Path("a $b.h").write_text(SOURCE)
    Path("main.cu").write_text('#include "a $b.h"')
    unweave("grad main.cu --entry scale -o out.cu --depfile out.d")
    rule = Path("out.d").read_text().replace(f"{Path.cwd()}/", "")
    assert rule.startswith("out.cu: main.cu \\\n") and "  a\\ $$b.h" in rule


@pytest.mark.parametrize("folder", ["12:30", "a #b", "$(x)", "50%", "[1]", "o'x", "\udce9"])
def test_make_finds_the_files_of_a_depfile(unweave, folder):
    Path(folder).mkdir()
    source, output = Path(folder, "k.cu"), Path(folder.replace("%", "/.."), "out.cu").resolve()
    source.write_text(SOURCE)
    unweave(shlex.join(["grad", str(source), "--entry", "scale", "-o", str(output), "--depfile", "out.d"]))
    Path("Makefile").write_text("include out.d\n%/out.cu:\n\ttrue\n")
    for age, status in [(-10, 0), (10, 1)]:
        os.utime(source, (0, output.stat().st_mtime + age))
        assert subprocess.run(["make", "--question", output]).returncode == status


@pytest.mark.parametrize("name", ["a\tb", "a\nb", "a;b", "a=b", "a|b", "a\\b", "k(1)", "k.c*", "k "])
def test_a_path_that_make_would_misread_is_refused_before_anything_is_written(unweave, name):
    Path(name).write_text(SOURCE)
    assert "make would misread" in unweave(
        f"grad {shlex.quote(name)} --entry scale -o out.cu --depfile out.d", status=2
    )
    assert not [*Path().glob("out.*")]


@pytest.mark.parametrize(
    "line",
    [
        "grad main.cu -o main.cu",
        "grad main.cu -o hard",
        "grad main.cu -o soft",
        "grad main.cu -o here/gain.h",
        "grad main.cu -o out.cu --depfile gain.h",
        "grad main.cu -o out.cu --depfile here/out.cu",
        "grad main.cu --entry run -o host.h",
        "run main.cu --entry run x=ones:1 y=y.npy --save .",
        "run main.cu --entry run x=y.npy y=ones:1 --save here",
        "run main.cu --entry run x=y.npy y=ones:1 --save new/..",
        "run main.cu --entry run x=ones:1 y=ones:1 --symbol bias=y.npy --save .",
        "run main.cu --entry run x=ones:1 y=ones:1 --save links",
    ],
)
def test_no_command_replaces_a_file_that_it_reads(unweave, line):
    Path("main.cu").write_text("""#include "gain.h"
    #ifndef __CUDA_ARCH__
    #include "host.h"
    #endif
    __constant__ float bias[1];
    __global__ void k(const float* x, float* y) { *y += GAIN * *x + *bias; }
    void run(const float* x, float* y) { k<<<1, 1>>>(x, y); }""")
    Path("gain.h").write_text("#define GAIN 2\n")
    Path("host.h").write_text("#include <cstddef>\n")
    np.save("y.npy", floats(1))
    Path("hard").hardlink_to("main.cu")
    Path("soft").symlink_to("gain.h")
    Path("here").symlink_to(".")
    Path("links").mkdir()
    Path("links/y.npy").hardlink_to("gain.h")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}

    before = contents()
    assert "would replace" in unweave(line if "--entry" in line else f"{line} --entry k", status=2)
    assert contents() == before


def test_an_earlier_output_and_a_device_may_be_written(unweave):
    for _ in range(2):
        unweave(f"run {SCALE} x=ones:4 a=1 y=zeros:4 n=4 --save .")
    unweave("grad k.cu --entry scale -o /dev/null --depfile /dev/null")
    assert np.load("y.npy").tolist() == [1] * 4


def test_doctor_as_a_program():
    report = json.loads(subprocess.check_output([sys.executable, "-m", "unweave", "doctor", "--json"]))
    assert report["cpu"]["ok"] and "22" in report["clang"]["detail"]


def test_a_host_function_needs_no_launch_shape(unweave):
    Path("h.cu").write_text(
        SOURCE
        + "void twice(float* x, int n, cudaStream_t s) {"
        + "  for (int k = 0; k < 2; ++k) scale<<<1, n, 0, s>>>(x, 2, x, n); }"
    )
    assert "twice(float* x, int n" in unweave("list h.cu")
    call = "h.cu --entry twice x=ones:4 n=4 s=0"
    assert json.loads(unweave(f"run {call} --json"))["changed"]["x"]["max"] == 8
    assert [k["in_host_loop"] for k in json.loads(unweave(f"explain {call} --json"))["kernels"]] == [True]
    assert unweave("ir h.cu --entry twice --stage kernel").count("kernel @scale") == 1
    assert "'twice' is a host function" in unweave(f"run {call} --grid 2", status=2)


@pytest.mark.parametrize(
    ("line", "wording"),
    [
        ("", "required"),
        ("list absent.cu", "cannot read 'absent.cu'"),
        ("list k.cu n=1", "unrecognized arguments: n=1"),
        ("run k.cu", "choose an entry with --entry"),
        ("run k.cu --entry scale", "give --grid and --block"),
        ("run k.cu --entry scale --grid many", "'many' is not a size"),
        (f"run {SCALE} --block 2048 x=zeros:1 a=1 y=zeros:1 n=1", "1024"),
        (f"run {SCALE} x", "'x' is not of the form name=value"),
        (f"run {SCALE} caf\udce9=1", "has no parameter 'caf"),
        (f"run {SCALE} --entry caf\udce9", "caf"),
        (f"run {SCALE} n=1 n=2", "'n' was given twice"),
        (f"run {SCALE} x=absent.npy", "cannot make 'x' from 'absent.npy'"),
        (f"run {SCALE} x=noise:8", "the generators are zeros, ones"),
        (f"run {SCALE} x=zeros:8by8", "a shape is written as"),
        (f"run {SCALE} x=randn:8:int32", "these values do not fit int32"),
        (f"run {SCALE} x=zeros:8:float64 a=1 y=zeros:8 n=8", "takes an array of float32"),
        (f"run {SCALE} x=zeros:8 a=1 y=zeros:8 n=8.5", "takes an integer"),
        ("ir k.cu --entry scale --wrt x --stage lowered", "comes before differentiation"),
    ],
)
def test_bad_input_exits_with_2(unweave, line, wording):
    assert wording in unweave(line, status=2)
