"""A header that is not found is an error, unless it is known or vouched not to change the entry."""

import pickle
import warnings

import pytest
from kernels import module, raises, zeros

import unweave as uw

SEVEN = "__global__ void k(float* x) { *x = 7; }"

# At each @ stands an #include that finds nothing. Without it each case still compiles, and the statement reaches it.
INSIDE = {
    "table": ("__constant__ float table[2] = { @ };", "*x = table[1];"),
    "end_of_initializer": ("constexpr int N = 1 @ ;", "*x = N;"),
    "statements": ("", "*x = 1; @ *x += 1;"),
    "last_statements": ("__device__ void f(float* x) { *x = 1; @ }", "f(x);"),
    "cases": ("__device__ float f(int i) { switch (i) { @ } return 1; }", "*x = f(*x);"),
    "lambda": ("", "[&] { @ }();"),
    "pattern": ("template <class T> __device__ T f(T v) { @ return v; }", "*x = f(*x);"),
    "first_field": ("struct S { @ float b; };", "*x = sizeof(S);"),
    "middle_field": ("struct S { float a; @ float b; };", "*x = ((S*)x)->b;"),
    "last_field": ("struct S { float a; @ };", "*x = sizeof(S);"),
    "base": ("struct B { @ }; struct S : B { float a; };", "*x = ((S*)x)->a;"),
    "enumerators": ("enum E { A, @ Count };", "*x = Count;"),
    "head_of_overload": (
        "__device__ int g(int @ ) { return 1; } __device__ int g(double) { return 2; }",
        "*x = g(1.);",
    ),
}


def with_gaps(text):
    return text.replace("@", '\n#include "gap.inc"\n')


def result_of(entry):
    x = zeros(1)
    entry[1, 1](x)
    return x[0]


def test_each_missing_header_is_named():
    with raises(
        uw.CompileError, "cu:1:1: error: 'a.h' was not", "cu:3:1: error: 'c/d.h'", "-I", "--skip-include"
    ) as error:
        uw.compile(f'#include "a.h"\n#include "b.h"\n#include <c/d.h>\n{SEVEN}', skip_includes=["b.h"])
    assert "b.h" not in str(error.value)


@pytest.mark.parametrize("names", ["view/[1].h", ["other.h", "view/*"]])
def test_a_header_is_skipped_by_its_name_or_a_pattern(names):
    assert result_of(uw.compile(f'#include "view/[1].h"\n{SEVEN}', skip_includes=names).k) == 7


def test_a_header_that_may_be_missing_is_read_where_it_is_found(tmp_path):
    (tmp_path / "omp.h").write_text("#define A 3\n")
    (tmp_path / "b.h").write_text("#define B 4\n")
    source = '#include <omp.h>\n#include "b.h"\n' + SEVEN.replace("7", "A + B")
    assert result_of(uw.compile(source, [tmp_path], skip_includes=["b.h"]).k) == 7


def test_a_library_that_cannot_change_a_kernel_needs_no_excuse():
    with warnings.catch_warnings(action="error"):
        loaded = uw.compile(f"#include <GLFW/absent.h>\n#include <helper_functions.h>\n#if DEBUG\n#endif\n{SEVEN}")
    assert result_of(loaded.k) == 7 and loaded.skipped_includes == ["GLFW/absent.h", "helper_functions.h"]
    for header in ("<helper_math.h>", '"helper_functions.h"'):
        with raises(uw.CompileError, header[1:-1], "was not found"):
            uw.compile(f"#include <helper_functions.h>\n#include {header}\n")


@pytest.mark.parametrize("case", INSIDE)
def test_a_gap_in_a_declaration_is_refused_where_it_is_reached(case):
    declarations, statement = INSIDE[case]
    source = with_gaps(
        f"@ namespace a {{ @ {declarations} __global__ void bad(float* x) {{ {statement} }} @ {SEVEN} @ }} @"
    )
    loaded = uw.compile(source, backend="interpreter", skip_includes=["gap.inc"])
    with raises(uw.CompileError, "error: 'gap.inc' was not found, and is part of a declaration"):
        loaded["a::bad"]
    assert result_of(loaded["a::k"]) == 7


def test_a_variable_with_a_gap_is_refused():
    with raises(uw.CompileError, "'gap.inc'"):
        uw.compile(with_gaps(INSIDE["table"][0]), skip_includes=["gap.inc"]).symbol("table")


def test_what_only_the_host_includes_matters_to_host_functions():
    source = with_gaps(SEVEN + "void run(float* x) { k<<<1, 1>>>(x);\n#ifndef __CUDA_ARCH__ @ #endif\n}")
    assert result_of(module(source).k) == 7
    for names in ([], ["gap.inc"]):
        with raises(uw.CompileError, "'gap.inc' was not found"):
            uw.compile(source, skip_includes=names)["run"]


def test_a_refusal_names_the_headers_that_were_not_read():
    source = '#include <cublas_v2.h>\n#include "absent.h"\n__global__ void k(absent_t x) {}'
    loaded = uw.compile(source, skip_includes=["absent.h"])
    assert loaded.skipped_includes == ["cublas_v2.h", "absent.h"]
    with raises(uw.CompileError, "unknown type name", "source.cu:2: note: 'absent.h' was not found", "-I"):
        loaded["k"]


def test_a_skipped_header_that_could_have_chosen_a_branch_is_warned_of():
    def load(text):
        uw.compile('#include "config.h"\n' + text, skip_includes=["config.h"])

    with pytest.warns(UserWarning, match="'config.h' was not found, and may have been meant to define WIDE, TILE$"):
        load("#if WIDE > 1\n#endif\n#ifndef TILE\n#define TILE 8\n#endif")
    with warnings.catch_warnings(action="error"):
        load("#ifndef GUARD_H\n#define GUARD_H\n#ifdef __CUDACC__\n#endif\n#endif")


def test_a_pickle_skips_the_same_headers_and_no_others(tmp_path):
    (tmp_path / "b.h").touch()
    pickled = pickle.dumps(uw.compile(f'#include "a.h"\n#include "b.h"\n{SEVEN}', [tmp_path], skip_includes=["a.h"]).k)
    assert result_of(pickle.loads(pickled)) == 7
    (tmp_path / "b.h").unlink()
    with raises(uw.CompileError, "'b.h' was not found"):
        pickle.loads(pickled)


def test_a_pickle_from_before_the_option_skips_what_it_skipped_then():
    class Stored:
        def __reduce__(self):
            return uw._module._restore, (f'#include "a.h"\n{SEVEN}'.encode(), "/k.cu", ([], [], None, [], []), {})

    restored = pickle.loads(pickle.dumps(Stored()))
    assert result_of(restored.k) == result_of(pickle.loads(pickle.dumps(restored.k))) == 7


def test_names_must_be_strings():
    with raises(uw.ArgumentError, "skip_includes", "3"):
        uw.compile(SEVEN, skip_includes=[3])
