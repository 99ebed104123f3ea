"""Loading source: what is refused and how, and what must make no difference."""

import pytest
from kernels import floats, module, only_kernel, raises, zeros

import unweave as uw

REFUSED = {
    "syntax": ("__global__ void k(float* x) {\n  x[0] = 1\n}", ":2:", "expected ';'"),
    "type": ("__global__ void k(float* x) {\n  x[0] = x;\n}", ":2:", "incompatible type"),
    "ptx": ('__global__ void k(float* x) {\n  asm volatile("pmevent 1;");\n}', ":2:", "PTX"),
    "texture": ("__global__ void k(float* x) {\n  x[0] = tex1Dfetch<float>(0ull, 0);\n}", ":2:", "tex"),
    "undefined": ("__device__ float f();\n__global__ void k(float* x) {\n  x[0] = f();\n}", ":3:", "'f"),
    "recursion": (
        "__device__ float f(int n) {\n  return n < 2 ? n : f(n - 1) * f(n - 2);\n}\n"
        "__global__ void k(float* x) { x[0] = f(x[1]); }",
        ":2:",
        "recurs",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_an_entry_reaches_is_refused_with_its_line(name):
    source, line, cause = REFUSED[name]
    with raises(uw.CompileError, f"source.cu{line}", cause):
        uw.compile(source)["k"]


@pytest.mark.parametrize("name", ["ptx", "texture", "undefined", "recursion"])
def test_what_is_unsupported_but_not_reached_is_no_matter(name):
    x = zeros(1)
    uw.compile(REFUSED[name][0] + "\n__global__ void fine(float* x) { x[0] = 7; }").fine[1, 1](x)
    assert x[0] == 7


@pytest.mark.parametrize("call", ["atomicAdd", "atomicExch"])
def test_a_derivative_that_depends_on_scheduling_is_refused_before_it_runs(call):
    run = only_kernel(f"""__global__ void k(const float* x, float* total, float* seen) {{
      seen[threadIdx.x] = {call}(total, x[threadIdx.x]);
    }}""")[1, 2]
    args = floats(1, 1), zeros(1), zeros(2)
    with raises(uw.CompileError, "source.cu:2:", "launch"):
        uw.vjp(run, args, wrt=["x"])
    with raises(uw.CompileError, "source.cu:2:", "launch"):
        uw.jvp(run, args, {"x": floats(1, 1)})
    assert not args[1].any()
    run(*args)
    assert sorted(args[2]) == [0, 1]


def test_an_unknown_entry_lists_those_that_exist():
    for look_up in (lambda: module()["scael"], lambda: module().scael):
        with raises(uw.Error, "scael", "scale", "multiply", "square_in_place"):
            look_up()
    assert not hasattr(module(), "scael")


def test_source_that_inlines_to_too_much_is_refused():
    levels = [f"__device__ float f{i + 1}(float x) {{ return f{i}(f{i}(x)); }}" for i in range(40)]
    source = "\n".join(["__device__ float f0(float x) { return x * x + 1; }", *levels])
    with raises(uw.CompileError, "source.cu"):
        uw.compile(source + "\n__global__ void k(float* x) { *x = f40(*x); }")["k"]


CLEAN = '// café\n#include "factor.h"\n__global__ void k(float* x) {\n  x[0] = \\\n    FACTOR * __LINE__;\n}\n'


@pytest.mark.parametrize(
    "saved",
    [CLEAN.encode(), CLEAN.replace("\n", "\r\n").encode(), CLEAN.encode("utf-8-sig"), CLEAN.encode("latin-1")],
    ids=["clean", "crlf", "bom", "latin-1"],
)
def test_how_a_file_was_saved_makes_no_difference(saved, tmp_path):
    folder = tmp_path / "my kérnels"
    folder.mkdir()
    (folder / "factor.h").write_text("#define FACTOR 2\n")
    (folder / "crème brûlée.cu").write_bytes(saved)
    x = zeros(1)
    uw.load(folder / "crème brûlée.cu").k[1, 1](x)
    assert x[0] == 10


def test_a_braced_list_needs_no_include():
    x = zeros(3)
    uw.compile("__global__ void k(float* x) { for (int c : {0, 2}) x[c] = 1; }").k[1, 1](x)
    assert x.tolist() == [1, 0, 1]


def test_a_diagnostic_may_quote_latin_1():
    with raises(uw.CompileError, "undeclared identifier 'y'"):
        uw.compile("__global__ void k(float* x) { *x = y; /* café */ }".encode("latin-1"))["k"]


def test_include_folders_and_macros(tmp_path):
    (tmp_path / "base.h").write_text("constexpr int base = 100;")
    source, x = "#include <base.h>\n__global__ void k(float* x) { *x = base + N + ON + BARE; }", zeros(1)
    uw.compile(source, include_dirs=[tmp_path], defines={"N": 20, "ON": True, "BARE": None}).k[1, 1](x)
    assert x[0] == 122


def test_a_file_that_cannot_be_read(tmp_path):
    with raises(uw.CompileError, "cannot read", "absent.cu", "No such file"):
        uw.load(tmp_path / "absent.cu")
    with raises(uw.CompileError, "cannot read", "Is a directory"):
        uw.load(tmp_path)


def test_an_unknown_backend():
    with raises(uw.ArgumentError, "no backend 'gpu'", "cpu, cuda, interpreter"):
        uw.compile("", backend="gpu")
