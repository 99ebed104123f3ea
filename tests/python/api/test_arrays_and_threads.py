"""Arrays of other libraries, and use from several threads and processes."""

import array
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kernels import SOURCE, floats, module, raises, zeros

import unweave as uw


class OnlyDlpack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


@pytest.mark.parametrize("wrap", [memoryview, OnlyDlpack])
def test_any_protocol_is_taken_without_a_copy(wrap):
    x = floats(2, 3)
    gradients = uw.vjp(module().square_in_place[1, 2], (wrap(x), 2))({"x": array.array("f", [1, 1])})
    assert x.tolist() == [4, 9]
    assert isinstance(gradients["x"], np.ndarray) and gradients["x"].tolist() == [4, 6]


def test_tensors_give_tensors():
    import torch

    x, y = torch.nn.Parameter(torch.tensor([[1.0, 2.0]])), torch.zeros(2)
    run = module().scale[1, 2]
    gradients = uw.vjp(run, (x, torch.tensor(3.0), y, torch.tensor(2)))({"y": torch.ones(2)})
    assert y.tolist() == [3, 12]
    assert type(gradients["x"]) is torch.Tensor and gradients["x"].tolist() == [[6, 12]]
    with raises(uw.ArgumentError, "'x'", "not contiguous"):
        run(torch.zeros(2, 2).T, 1, y, 2)
    with raises(uw.ArgumentError, "'x'", "bfloat16"):
        run(torch.zeros(2, dtype=torch.bfloat16), 1, y, 2)
    with raises(uw.ArgumentError, "'x'", "on the device meta"):
        run(torch.zeros(2, device="meta"), 1, y, 2)


def run_python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_jax_arrays_give_jax_arrays_and_are_read_only():
    # In a process of its own, since one in which JAX has started cannot fork safely.
    output = run_python(f"""
import jax, numpy as np, unweave as uw
run, x = uw.compile({SOURCE!r}).scale[1, 2], jax.numpy.array([1.0, 2.0])
gradient = uw.vjp(run, (x, 3, np.zeros(2, np.float32), 2))(dict(y=jax.numpy.ones(2)))["x"]
print(isinstance(gradient, jax.Array), gradient.tolist())
try:
    run(x, 3, x, 2)
except uw.ArgumentError as error:
    print(error)
""")
    assert output.startswith("True [6.0, 12.0]\n") and "read-only" in output


def test_no_framework_is_imported():
    assert run_python("import sys, unweave; print({'torch', 'jax'} & set(sys.modules))") == "set()\n"


def test_a_call_keeps_no_reference():
    x = floats(2, 3)
    before = sys.getrefcount(x)
    uw.vjp(module().square_in_place[1, 2], (x, 2))({"x": x})
    with pytest.raises(uw.ArgumentError):
        module().square_in_place[1, 2](x, 2.5)
    assert sys.getrefcount(x) == before


def test_a_gradient_does_not_keep_its_argument_alive():
    x = floats(2, 3)
    before = sys.getrefcount(x)
    gradient = uw.vjp(module().square_in_place[1, 2], (x, 2))({"x": floats(1, 1)})["x"]
    assert sys.getrefcount(x) == before and gradient.tolist() == [4, 6]


def is_gradient_right(kernel, seed):
    count, block = 20_000 + seed, 32 << seed % 3
    x = np.arange(count, dtype=np.float32)
    pullback = uw.vjp(kernel[-(-count // block), block], (x, seed, zeros(count), count), wrt=["x"])
    return np.array_equal(pullback({"y": np.ones_like(x)})["x"], 2 * seed * x)


def test_threads_compile_and_run_at_once():
    fresh = uw.compile(SOURCE)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda seed: is_gradient_right(fresh.scale, seed), range(24)))


def test_a_forked_child_runs_and_compiles():
    kernel = uw.compile(SOURCE).scale
    assert is_gradient_right(kernel, 3)

    def child():
        sys.exit(not (is_gradient_right(kernel, 3) and is_gradient_right(uw.compile(SOURCE).scale, 4)))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
