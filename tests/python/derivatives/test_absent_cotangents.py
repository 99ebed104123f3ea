"""Outputs without a cotangent: `outputs`, null in emitted source, and those that a pullback is not given."""

import re

import numpy as np
import pytest
from emitted import launchers

import unweave as uw

PARAMETERS = "float* x, const int* at, float* y, float* z, int n"
THREAD = "int i = threadIdx.x;"

# In each, y is sin(x), and z is what the function gives.
BODIES = {
    "stored": ("y[i] = sinf(x[i]); z[i] = x[i] * x[i];", lambda x, g: 2 * x * g),
    "by_one_lane": ("y[i] = sinf(x[i]); if (i % 32 == 0) z[i / 32] = 3 * x[i];", lambda x, g: 3 * g * (INDEX == 0)),
    "added": ("y[i] = sinf(x[i]); atomicAdd(z, x[i]);", lambda x, g: g[0]),
    "scattered": ("y[i] = sinf(x[i]); z[at[i]] = x[i];", lambda x, g: g[::-1]),
    "read_again": ("z[i] = x[i]; __syncthreads(); y[at[i]] = sinf(z[at[i]]);", lambda x, g: g),
    "chosen": (
        "for (int k = 0; k < n; ++k) atomicAdd((k ? z : y) + i, k ? x[i] : sinf(x[i]));",
        lambda x, g: g,
    ),
}
INDEX = np.arange(32, dtype=np.int32)
X, D_Y, D_Z = np.random.default_rng(0).standard_normal((3, 32), np.float32)


def entry_of(body, host=""):
    kernel = f"__global__ void kernel({PARAMETERS}) {{ {THREAD} {body} }}"
    return uw.compile(f"{kernel} void f({PARAMETERS}) {{ kernel<<<1, 32>>>(x, at, y, z, n); {host} }}").f


def arguments():
    return dict(x=X.copy(), at=INDEX[::-1].copy(), y=0 * X, z=0 * X, n=2)


def backward_of(text):
    """A function that runs the emitted forward and backward functions, and returns `d_x`, which starts as ones."""
    names = launchers(text)
    head = re.search(r"cudaError_t f_backward\(cudaStream_t stream,(.*?),\s*const f_residuals&", text, re.S)[1]
    step = uw.compile(f"""{text} void step({head}) {{
        f_residuals kept;
        f_forward(0, {", ".join(names["f_forward"])}, &kept);
        f_backward(0, {", ".join(names["f_backward"])}, kept);
        f_release(0, &kept);
    }}""").step

    def run(**cotangents):
        values = arguments() | dict(d_x=np.ones_like(X), x_count=32, y_count=32, z_count=32) | cotangents
        step(*(values[name] for name in names["f_backward"]))
        return values["d_x"]

    return run


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("name", BODIES)
def test_a_null_cotangent_is_zero(name):
    body, through_z = BODIES[name]
    run = backward_of(uw.emit_cuda(entry_of(body), wrt=["x"]))
    assert_close(run(d_y=D_Y, d_z=None), 1 + np.cos(X) * D_Y)
    assert_close(run(d_y=None, d_z=D_Z), 1 + through_z(X, D_Z))


@pytest.mark.parametrize("name", BODIES)
def test_other_outputs_get_no_parameter(name):
    text = uw.emit_cuda(entry_of(BODIES[name][0]), wrt=["x"], outputs=["y"])
    assert [word for word in launchers(text)["f_backward"] if word.startswith("d_")] == ["d_x", "d_y"]
    if name not in ("read_again", "chosen"):
        assert "d_z" not in text and "z_count" not in text
    assert_close(backward_of(text)(d_y=D_Y), 1 + np.cos(X) * D_Y)


@pytest.mark.parametrize("name", BODIES)
def test_a_pullback_leaves_out_what_it_is_not_given(name):
    body, through_z = BODIES[name]
    pullback = uw.vjp(entry_of(body), arguments(), ["x"])
    assert_close(pullback({"y": D_Y})["x"], np.cos(X) * D_Y)
    assert_close(pullback({"z": D_Z})["x"], through_z(X, D_Z) + 0 * X)
    assert_close(pullback({"y": D_Y, "z": D_Z})["x"], np.cos(X) * D_Y + through_z(X, D_Z))
    assert_close(pullback({})["x"], 0 * X)


def test_a_host_program_copies_no_null_cotangent():
    entry = entry_of("y[i] = sinf(x[i]);", "cudaMemcpy(z, y, 128, cudaMemcpyDeviceToDevice);")
    run, pullback = backward_of(uw.emit_cuda(entry, wrt=["x"])), uw.vjp(entry, arguments(), ["x"])
    assert_close(run(d_y=D_Y, d_z=None), 1 + np.cos(X) * D_Y)
    assert_close(run(d_y=None, d_z=D_Z), 1 + np.cos(X) * D_Z)
    assert_close(pullback({"y": D_Y})["x"], np.cos(X) * D_Y)
    assert_close(pullback({"z": D_Z})["x"], np.cos(X) * D_Z)


@pytest.mark.parametrize("overwrite", [False, True])
def test_without_its_only_cotangent_the_gradient_is_zero(overwrite):
    run = backward_of(uw.emit_cuda(entry_of("y[i] = sinf(x[i]);"), wrt=["x"], overwrite=overwrite))
    assert_close(run(d_y=None), 0 * X + (not overwrite))


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_input_that_is_written_but_not_named_gets_a_plain_gradient(overwrite):
    entry = entry_of("y[i] = sinf(x[i]); x[i] *= 2;")
    run = backward_of(uw.emit_cuda(entry, wrt=["x"], outputs="y", overwrite=overwrite))
    assert_close(run(d_y=D_Y), np.cos(X) * D_Y + (not overwrite))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (dict(outputs=["w"]), "has no parameter 'w'"),
        (dict(outputs=["x"]), "(?s)not an output.*the outputs are: .*y.*z"),
        (dict(outputs=["n"]), "not an output"),
        (dict(outputs=[]), "outputs names nothing"),
        (dict(outputs=[1]), "outputs must be a list of the names"),
        (dict(outputs=["y"], mode="forward"), "outputs is only for the mode 'reverse'"),
    ],
)
def test_bad_outputs_are_refused(options, words):
    with pytest.raises(uw.ArgumentError, match=words):
        uw.emit_cuda(entry_of(BODIES["stored"][0]), **options)
