"""The gradients of stencils, which are gathered in the interior and scattered at the border."""

import itertools
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from emitted import ORDERS, compile_with_nvcc, counts_of, emulate
from kernel_properties import copied
from kernels import needs_nvcc, only_kernel, zeros
from random_program import together
from stencil_generator import generate

import unweave as uw

WRT = ["u", "c", "out", "s"]
STENCILS = [generate(seed) for seed in range(24)]
# The image, and how many more blocks there are than cover it.
SIZES = [((19, 9, 8), 0), ((1, 1, 1), 0), ((2, 3, 5), 1), ((41, 7, 7), -1), ((37, 6, 5), 2)]
BLOCK = (7, 3, 2)
GATHERED = "gathered from neighbours, then plain add"


@cache
def family(backend):
    return uw.compile(together([stencil.program() for stencil in STENCILS]), backend=backend)


def kernel_of(stencil, backend="interpreter"):
    return family(backend)[f"seed_{stencil.seed}::kernel"]


def case_of(stencil, size=SIZES[0][0], spare=0):
    return stencil.launch(size[: stencil.rank], BLOCK[: stencil.rank], spare), stencil.arguments(size[: stencil.rank])


def expect_finite_differences(run, args, wrt=WRT):
    """Along one random direction, which no missing or misplaced term can escape."""
    rng = np.random.default_rng(1)
    direction = {name: rng.standard_normal(np.shape(args[name]) or None) for name in wrt}
    cotangent, step = rng.standard_normal(args["out"].shape), 1e-6
    ahead, behind = (copied(args) | {name: args[name] + h * direction[name] for name in wrt} for h in (step, -step))
    run(**ahead)
    run(**behind)
    gradients = uw.vjp(run, copied(args), wrt)({"out": cotangent})
    slope = sum(np.sum(gradients[name] * direction[name]) for name in wrt)
    assert slope == pytest.approx((ahead["out"] - behind["out"]) @ cotangent / (2 * step), rel=1e-6, abs=1e-6)


def methods(run, args, name="d_u", wrt=WRT):
    plans = [gradient for kernel in uw.explain(run, args, wrt=wrt).kernels for gradient in kernel.gradients]
    return [method for gradient in plans if gradient.name == name for method in gradient.methods]


@pytest.mark.parametrize(
    ("stencil", "backend"),
    [*((stencil, "interpreter") for stencil in STENCILS), *((stencil, "cpu") for stencil in STENCILS[:8])],
    ids=lambda value: getattr(value, "seed", value),
)
def test_any_image_and_any_grid(stencil, backend):
    for size, spare in SIZES:
        shape, args = case_of(stencil, size, spare)
        expect_finite_differences(kernel_of(stencil, backend)[shape], args)


@pytest.mark.parametrize("stencil", STENCILS, ids=lambda stencil: stencil.seed)
def test_it_is_gathered_without_races(stencil):
    shape, args = case_of(stencil)
    assert methods(kernel_of(stencil)[shape], args)[0] == GATHERED
    assert uw.check(kernel_of(stencil)[shape], args, WRT) == []


def test_threads_that_repeat_each_other_scatter():
    run = only_kernel(
        """__global__ void k(const double* u, double* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = u[max(i - 1, 0)] * u[min(i + 1, n - 1)];
}""",
        "interpreter",
    )
    args = {"u": np.linspace(1, 2, 20), "out": np.zeros(20), "n": 20}
    for block, method in [((8, 1, 1), GATHERED), ((8, 1, 2), "atomic")]:
        assert methods(run[3, block], args, wrt=["u"])[0] == method
        expect_finite_differences(run[3, block], args, ["u"])


XY = "int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;"
INSIDE = "if (x < 1 || y < 1 || x >= w - 1 || y >= h - 1) return; int i = y * w + x;"
SPELLINGS = {
    "fields": f"""{XY} {INSIDE} auto* p = (const double2*)u; double2 l = p[i - 1], r = p[i + 1], a = p[i - w];
        ((double2*)out)[i] = make_double2(l.x * r.y - a.y, a.x * l.y + r.x);""",
    "padded": f"""{XY} if (x >= w - 2 || y >= h - 2) return; double sum = 0;
        for (int j = 0; j < 3; ++j) for (int i = 0; i < 3; ++i) sum += c[3 * j + i] * u[(y + j) * w + x + i];
        out[y * w + x] = sum;""",
    "strided": f"""{XY} if (x >= w / 2 || y >= h / 2) return; double sum = 0;
        for (int j = -1; j < 2; ++j) for (int i = -1; i < 2; ++i)
          if (2 * x + i >= 0 && 2 * y + j >= 0) sum += c[3 * j + i + 4] * u[(2 * y + j) * w + 2 * x + i];
        out[y * w + x] = sum;""",
    "shifted": """int x = 1 + threadIdx.x + blockIdx.x * 4, y = blockIdx.y * 4 + threadIdx.y + 1;
        if (x < w - 1 && y < h - 1) out[y * w + x] = u[y * w + x - 1] * u[(y + 1) * w + x] + u[(y - 1) * w + x];""",
    "margin": f"""{XY} if (x < pad || y < pad || x >= w - pad || y >= h - pad) return;
        const double* row = u + y * w; out[y * w + x] = row[x - 1] * row[x + 1] + row[x + w];""",
    "masked": f"""{XY} if (x >= w || y >= h) return;
        out[y * w + x] = u[y * w + ((x - 1) & (w - 1))] * u[((y + 1) & 7) * w + x];""",
    "unsigned": """unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        if (x >= w || y >= h) return; size_t i = (size_t)y * w + x;
        out[i] = (x > 0 ? u[i - 1] : 0) * (y + 1 < h ? u[i + w] : 1) + u[i];""",
    "source": f"""{XY} {INSIDE} if (x == pad && y == 2 * pad) out[i] = c[0]; else out[i] = u[i - 1] * u[i + w];""",
    "materials": f"""{XY} {INSIDE} out[i] = x < w / 2 ? u[i - 1] * u[i + 1] : u[i - w] * u[i + w];""",
    "constant": f"""{XY} if (x >= 16 || y >= 12) return;
        out[y * 16 + x] = u[y * 16 + (x + 15) % 16] * u[(y == 11 ? 0 : y + 1) * 16 + x] - u[max(y - 1, 0) * 16 + x];""",
}


@cache
def spellings():
    head = "__global__ void {}_(const double* u, const double* c, double* out, int w, int h, int pad)"
    return uw.compile(
        "\n".join(f"{head.format(name)} {{ {body} }}" for name, body in SPELLINGS.items()), backend="interpreter"
    )


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings(name):
    u, c, out = np.random.default_rng(0).standard_normal((3, 2 * 16 * 12))
    args, wrt = {"u": u, "c": c, "out": out, "w": 16, "h": 12, "pad": 2}, ["u", "c"]
    run = spellings()[f"{name}_"][(4, 3), (4, 4)]
    assert methods(run, args, wrt=wrt)[0] == GATHERED
    assert uw.check(run, args, wrt) == []
    for w in (16, 13):
        expect_finite_differences(run, args | {"w": w}, wrt)
    expect_finite_differences(spellings()[f"{name}_"][(4, 3), (3, 4)], args, wrt)


@pytest.mark.parametrize("width", ["w", "18"])
def test_a_flat_index_with_rows_of_any_length(width):
    run = only_kernel(
        f"""__global__ void k(const double* u, double* out, int w, size_t n) {{
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x, x = i % {width}, y = i / {width};
  if (i < n) out[i] = (x > 0 ? u[i - 1] : 1) * (y > 0 ? u[i - {width}] : 2) + u[i] * blockDim.x;
}}""",
        "interpreter",
    )
    args = {"u": np.linspace(1, 2, 200), "out": np.zeros(200), "w": 18, "n": 175}
    assert methods(run[8, 24], args, wrt=["u"])[0] == GATHERED
    for shape, w in itertools.product([(8, 24), (5, 24), (8, (24, 2))], [18, 5, 190]):
        expect_finite_differences(run[shape], args | {"w": w}, ["u"])


@pytest.mark.parametrize(
    ("band", "expected"),
    [
        ("x % period", lambda i, w, period: i % w % period),
        ("x / period", lambda i, w, period: i % w // period),
        ("i % period % w", lambda i, w, period: i % period % w),
        ("x % (2 * w)", lambda i, w, period: i % w),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_remainder_is_divided_again(band, expected):
    run = only_kernel(
        f"""__global__ void k(const double* u, double* out, int w, int n, int period) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x, x = i % w;
  if (i < n) out[i] = (1 + {band}) * (u[x > 0 ? i - 1 : i] - 3 * u[x < w - 1 ? i + 1 : i]);
}}""",
        "interpreter",
    )
    w, i = 18, np.arange(108)
    for period in (2 * w, 3 * w, w, 7):
        args = {"u": np.ones(i.size), "out": np.zeros(i.size), "w": w, "n": i.size, "period": period}
        weight = 1 + expected(i, w, period)
        want = np.bincount(i - (i % w > 0), weight, i.size) - 3 * np.bincount(i + (i % w < w - 1), weight, i.size)
        np.testing.assert_array_equal(uw.vjp(run[4, 32], args, ["u"])({"out": np.ones(i.size)})["u"], want)


@cache
def diffusion():
    return uw.load(Path(__file__).parents[3] / "bench" / "diffusion.cu")["diffusion"]


def diffusion_arguments(width, height):
    image = np.random.default_rng(0).standard_normal(width * height, np.float32)
    return {"image": image, "result": zeros(image.size), "width": width, "height": height, "steps": 3, "rate": 0.2}


def test_the_border_does_not_depend_on_the_number_of_threads():
    args, gradients = diffusion_arguments(300, 200), []
    uw.set_deterministic(True)
    try:
        for threads in (1, 4):
            uw.set_num_threads(threads)
            gradients.append(uw.vjp(diffusion(), copied(args), ["image"])({"result": args["image"]})["image"])
    finally:
        uw.set_deterministic(False)
        uw.set_num_threads(None)
    np.testing.assert_array_equal(*gradients)


@cache
def files():
    kernels = {f"seed_{stencil.seed}": uw.emit_cuda(kernel_of(stencil), wrt=WRT) for stencil in STENCILS[1:5]}
    return kernels | {"diffusion": uw.emit_cuda(diffusion(), wrt=["image"])}


@cache
def emulated():
    return emulate(files())


@needs_nvcc
def test_nvcc_has_no_warning():
    assert compile_with_nvcc(files())


@pytest.mark.parametrize("stencil", STENCILS[1:5], ids=lambda stencil: stencil.seed)
def test_emitted_kernels(stencil):
    shape, args = case_of(stencil)
    file, cotangent = emulated()[f"seed_{stencil.seed}"], args["c"][::-1].copy()
    want = uw.vjp(kernel_of(stencil)[shape], copied(args), WRT)({"out": cotangent})
    seeds = {"d_u": np.zeros_like(cotangent), "d_c": np.zeros_like(cotangent), "d_out": cotangent, "d_s": np.zeros(1)}
    for order in ORDERS:
        outcome = file.run((*shape, 0), args | counts_of(args, file.text) | seeds, order, trace=1)
        for name in WRT:
            np.testing.assert_allclose(outcome.buffers[f"d_{name}"], want[name], rtol=1e-9, atol=1e-9)
    assert any("interior" in launch[0] for launch in outcome.launches)
    assert file.findings(outcome) == []


@pytest.mark.parametrize(("size", "kernels"), [((37, 11), ["interior", "border"]), ((2, 3), ["general"])])
def test_the_kernels_that_emitted_diffusion_selects(size, kernels):
    args, file = diffusion_arguments(*size), emulated()["diffusion"]
    seeds = {"d_image": zeros(args["image"].size), "d_result": args["image"].copy()}
    outcome = file.run(None, args | counts_of(args, file.text) | seeds, trace=1)
    want = uw.vjp(diffusion(), copied(args), ["image"])({"result": args["image"]})
    np.testing.assert_allclose(outcome.buffers["d_image"], want["image"], rtol=1e-4, atol=1e-5)
    assert re.findall(r"advance_backward_(\w+)_kernel", " ".join(name for name, *_ in outcome.launches)) == kernels * 3
    assert file.findings(outcome) == []
