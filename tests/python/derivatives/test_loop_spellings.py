"""A loop that ends on `!=`, or walks a pointer, gains what the same loop with `<` does."""

import numpy as np
import pytest
from test_reverse_kernels import arguments, assert_derivatives_agree, kernel

import unweave as uw

# Each visits the thread's own `m` elements from `x[first]` on, as `*p`.
LOOPS = {
    "less": "for (int j = 0; j < m; ++j) { double* p = x + first + j;",
    "unequal": "for (int j = 0; j != m; ++j) { double* p = x + first + j;",
    "unsigned": "for (unsigned j = 0; j != m; ++j) { double* p = x + first + j;",
    "size_t": "for (size_t j = 0; j != m; ++j) { double* p = x + first + j;",
    "from_first": "for (int j = first; j != first + m; ++j) { double* p = x + j;",
    "down": "for (unsigned j = m; j != 0; --j) { double* p = x + first + (j - 1);",
    "while_decrement": "int j = m; while (j--) { double* p = x + first + j;",
    "by_two": "for (int j = 0; j != m; j += 2) { double* p = x + first + j;",
    "with_a_break": "for (int j = 0; j != m; ++j) { double* p = x + first + j; if (*p > 1.4) break;",
    "pointer_unequal": "for (double *p = x + first, *end = p + m; p != end; ++p) {",
    "pointer_less": "for (double *p = x + first, *end = p + m; p < end; ++p) {",
    "pointer_down": "for (double *row = x + first, *p = row + m; p != row;) { --p;",
}


def row_sums(name):
    return f"""THREAD; if (i >= n) return; int m = n / 17, first = i * m; double s = 0;
        {LOOPS[name]} s += sin(*p); }} y[i] = s;"""


def recurrence(header):
    return f"""THREAD; if (i >= n) return; int steps = n / 17; double h = a * x[i], *out = y + i * steps;
        for ({header}) {{ h = tanh(h * x[i] + 1); *out++ = h; }}"""


RECURRENCES = [
    "int t = 0; t != steps; ++t",
    "unsigned t = steps; t != 0; --t",
    "double* end = out + steps; out != end;",
    "double* end = out + steps; out < end;",
]


def backward_plan(body):
    return uw.explain(kernel(body, "cpu"), arguments(np.random.default_rng(0)), wrt=["x"]).kernels[-1]


@pytest.mark.parametrize("name", LOOPS)
def test_a_row_needs_no_tape_and_no_atomic(name):
    plan = backward_plan(row_sums(name))
    assert [gradient.methods for gradient in plan.gradients if gradient.name == "d_x"] == [["plain add"]]
    assert plan.tapes == []
    assert_derivatives_agree(kernel(row_sums(name), "cpu"), ["x"])


@pytest.mark.parametrize("header", RECURRENCES)
def test_a_recurrence_is_read_back(header):
    assert backward_plan(recurrence(header)).tapes == []
    assert_derivatives_agree(kernel(recurrence(header), "cpu"), ["x"])


def test_a_counter_that_wraps_runs_as_written():
    body = "double s = 0; for (unsigned j = -n; j != n; ++j) s += 1; y[0] = s;"
    values = arguments(np.random.default_rng(0))
    kernel(body, "cpu", shape=(1, 1))(**values)
    assert values["y"][0] == 2 * values["n"]


@pytest.mark.parametrize("header", ["int j = 0; j != -n; ++j", "unsigned j = 0; j != n + 1; j += 2"])
def test_a_loop_that_misses_its_end_is_stopped_at_the_array_s(header):
    with pytest.raises(uw.LaunchError, match="y"):
        kernel(f"for ({header}) y[j] = 1;", "cpu", shape=(1, 1))(**arguments(np.random.default_rng(0)))


# The counter wraps, misses its end, or lends its test to the next loop in. `m` is 4.
ODD_LOOPS = {
    "wraps": "for (unsigned char j = 253; j != (unsigned char)m - 3; ++j) { double* p = x + i + (signed char)j + 3;",
    "steps_over": "for (int j = 0; j != m; j += 3) { if (j > 7) break; double* p = x + 2 * i + j;",
    "end_is_behind": "for (int j = 0; j != -m; ++j) { if (j > 5) break; double* p = x + 3 * i + j;",
    "pointer_steps_over": "for (double *p = x + i, *end = p + m + 1; p != end; p += 2) { if (p > x + i + 8) break;",
    "triangle": "for (double *q = x + i, *end = q + m; q != end; ++q) for (double* p = q + 1; p != end; ++p) {",
}


@pytest.mark.parametrize("name", ODD_LOOPS)
def test_rows_that_overlap_keep_every_term(name):
    body = f"""THREAD; if (i >= n) return; int m = n / 17; double h = 0;
        {ODD_LOOPS[name]} h = sin(h + *p); }} y[i] = h;"""
    assert_derivatives_agree(kernel(body, "cpu"), ["x"])
