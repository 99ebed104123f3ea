"""Loops that skip iterations, break, or start a slow function early: against the slopes of NumPy versions."""

import re

import numpy as np
import pytest
from kernels import module
from listings import listing

import unweave as uw

THREADS = 64


def kernel(body):
    return module(f"""__global__ void k(const double* x, const double* w, double* y, int n) {{
      int i = threadIdx.x;
      double own = x[i], sum = 0, light = 1;
      {body}
      y[i] = sum + light;
    }}""").k[1, THREADS]


def check(run, reference, sizes):
    """Returns the backward kernel. The reference takes complex numbers, whose imaginary part is then a slope."""
    for n in sizes:
        rng = np.random.default_rng(n)
        x, w, cotangent = np.linspace(-3, 3, THREADS), rng.uniform(-3, 3, n), rng.standard_normal(THREADS)
        args = {"x": x, "w": w, "y": np.zeros(THREADS), "n": n}
        got = uw.vjp(run, args, wrt=["x", "w"])({"y": cotangent})
        np.testing.assert_allclose(args["y"], reference(x, w), rtol=1e-12)
        np.testing.assert_allclose(got["x"], cotangent * reference(x + 1e-30j, w).imag * 1e30, atol=1e-10)
        by_w = [cotangent @ reference(x, w + 1e-30j * unit).imag * 1e30 for unit in np.eye(n)]
        np.testing.assert_allclose(got["w"], by_w, atol=1e-10)
    return listing(run, args, "kernel", ["x", "w"])


def composite(x, w, leak=0):
    total, light, going = 0 * x, 1 + 0 * x, np.ones(len(x), bool)
    for centre, colour in zip(w, w[::-1], strict=True):
        alpha = 0.9 * np.exp(-((centre - x) ** 2))
        total = total + going * leak * alpha
        hit = going & (alpha.real >= 0.1)
        going &= ~hit | ((light * (1 - alpha)).real >= 0.01)
        hit &= going
        total, light = total + hit * alpha * light * colour, np.where(hit, light * (1 - alpha), light)
    return total + light


ALPHA = "double d = w[j] - own, alpha = 0.9 * exp(-d * d);"
COMPOSITES = {
    "continue_and_break": f"""for (int j = 0; j < n; ++j) {{ {ALPHA}
        if (alpha < 0.1) continue;
        if (light * (1 - alpha) < 0.01) break;
        sum += alpha * light * w[n - 1 - j]; light *= 1 - alpha; }}""",
    "nested_branches": f"""for (int j = 0; j < n; ++j) {{ {ALPHA}
        if (alpha >= 0.1) {{
          double next = light - light * alpha;
          if (next >= 0.01) {{ sum += alpha * light * w[n - 1 - j]; light = next; }} else break; }} }}""",
    "flag": f"""bool done = false;
      for (int j = 0; !done && j < n; ++j) {{ {ALPHA}
        if (alpha < 0.1) continue;
        double next = light * (1 - alpha);
        if (next < 0.01) {{ done = true; continue; }}
        sum += alpha * light * w[n - 1 - j]; light = next; }}""",
}


def adds_under_the_test(code):
    """Whether the additions to w's gradient all stand in a branch that follows the sweep's test of alpha."""
    lines = code.split("= pop")[1].splitlines()
    depths = {key: [len(line) - len(line.lstrip()) for line in lines if key in line] for key in ("0.1:", "atomic")}
    return min(depths["atomic"]) > depths["0.1:"][0]


@pytest.mark.parametrize("name", COMPOSITES)
def test_an_iteration_that_is_skipped_adds_nothing(name):
    assert adds_under_the_test(check(kernel(COMPOSITES[name]), composite, [1, 5, 40]))


def test_an_iteration_that_is_only_partly_skipped_still_adds():
    body = COMPOSITES["continue_and_break"].replace("if (alpha <", "sum += alpha / 4; if (alpha <")
    assert not adds_under_the_test(check(kernel(body), lambda x, w: composite(x, w, 0.25), [40]))


def test_a_break_on_the_condition_of_an_earlier_branch():
    run = module("""__global__ void k(const double* x, double* y, int n) {
      int i = threadIdx.x;
      bool isOn = i % 2;
      double v = 0, s = 1;
      if (isOn) v = x[i];
      for (int j = 0; j < n; ++j) { y[i * 4 + j] = s; if (!isOn) break; s = v; }
      y[i * 4 + 3] = s;
    }""").k[1, 2]
    y = np.zeros(8)
    assert uw.vjp(run, (np.array([5.0, 7.0]), y, 3), wrt=["x"])({"y": np.ones(8)})["x"].tolist() == [0, 3]
    assert y.tolist() == [1, 0, 0, 1, 1, 7, 7, 7]


def pull(x, w):
    d = w[None, :] - x[:, None]
    return 1 + (w * d / np.sqrt(d * d + 0.5) ** 3).sum(1)


PULLS = {
    "counted": """for (int j = 0; j < n; ++j) {
        double d = w[j] - own, r = rsqrt(d * d + 0.5); sum += w[j] * r * r * r * d; }""",
    "counted_down": """for (int j = n - 1; j >= 0; --j) {
        double d = w[j] - own, r = 1 / sqrt(d * d + 0.5); sum += w[j] * r * r * r * d; }""",
    "by_pointer": """for (const double* p = w; p != w + n; ++p) {
        double d = *p - own, r = rsqrt(fma(d, d, 0.5)); sum += d * r * r * r * *p; }""",
}


def is_pipelined(code):
    """The next iteration's root then stands in a branch."""
    return bool(re.search(r"= r?sqrt[^{}]*\} else \{\s*yield undef", code))


@pytest.mark.parametrize("name", PULLS)
def test_a_root_is_taken_an_iteration_ahead(name):
    assert is_pipelined(check(kernel(PULLS[name]), pull, [0, 1, 2, 9]))


def test_a_root_of_the_state_is_not():
    def reference(x, w):
        for step in w:
            x = step * x / np.sqrt(x * x + 0.5) ** 3
        return x + 1

    body = "sum = own; for (int j = 0; j < n; ++j) { double r = rsqrt(sum * sum + 0.5); sum *= w[j] * r * r * r; }"
    assert not is_pipelined(check(kernel(body), reference, [1, 4]))
