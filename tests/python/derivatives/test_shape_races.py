"""A race that follows from the shape of a launch has no derivative, so asking for one is an error."""

import numpy as np
import pytest

import unweave as uw

N = 2000
X = np.linspace(1, 2, N, dtype=np.float32)


def launch(body):
    return uw.compile(f"""__global__ void k(const float* x, float* out, int n) {{
      __shared__ float s[128];
      int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
      {body}
    }}""").k[16, 128]


RACES = {
    "one_total": "if (i < n) out[0] += x[i] * x[i];",
    "one_thread_of_each_block": "if (t == 0) out[0] += x[blockIdx.x];",
    "one_total_for_each_block": "if (i < n) out[blockIdx.x] += x[i];",
    "columns": "if (i < n) out[i % 700] += x[i];",
    "in_a_loop": "for (int j = i; j < n; j += 2048) out[3] = fmaxf(out[3], x[j]);",
    "stencil_in_place": "if (i > 0 && i < n) out[i] = out[i - 1] * x[i];",
    "different_values": "if (i < n) out[i / 2] = 2 * x[i];",
    "zeroed_while_added_to": "if (i == 0) out[0] = 0; __syncthreads(); if (i < n) atomicAdd(out, x[i]);",
    "shared_total": "s[t] = 0; __syncthreads(); s[0] += x[t]; __syncthreads(); if (i == 0) out[0] = s[0];",
    "missing_barrier": "s[t] = x[t]; if (i < n) out[i] = s[127 - t];",
}


@pytest.mark.parametrize("name", RACES)
def test_it_is_refused_before_anything_is_written(name):
    run, out = launch(RACES[name]), np.ones(N, np.float32)
    message = r"writes '(out|s)\[\d+\]' while thread(.|\n)*atomicAdd"
    with pytest.raises(uw.LaunchError, match=message):
        uw.vjp(run, (X, out, N), wrt=["x"])
    with pytest.raises(uw.LaunchError, match=message):
        uw.jvp(run, (X, out, N), {"x": X})
    assert (out == 1).all()
    assert uw.check(run, (X, out, N))


CLEAN = {
    "one_thread": "if (i == 5) out[0] += x[i];",
    "one_same_value": "out[0] = 2 * x[1];",
    "one_same_value_read_back": "out[0] = 2 * x[1]; __syncwarp(); if (i > 0 && i < n) out[i] = out[0] * x[i];",
    "one_same_sum": "float v = x[t]; for (int k = 16; k; k /= 2) v += __shfl_xor_sync(~0u, v, k); out[i / 32] = v;",
    "mirrored": "if (i < 1600) out[i % 40 * 40 + i / 40] = out[i] = x[i / 40] * x[i % 40];",
    "barrier": "s[t] = x[t]; __syncthreads(); if (i < n) out[i] = s[127 - t];",
    "warp_barrier": "s[t] = x[t]; __syncwarp(); if (i < n) out[i] = s[t ^ 1];",
    "in_turns": "for (int k = 0; k < 4; ++k) { if (t == k) out[blockIdx.x] += x[t]; __syncthreads(); }",
    "only_for_other_data": "if (i < n && x[i] > 1.9999f) out[0] += x[i];",
}


@pytest.mark.parametrize("name", CLEAN)
def test_what_only_looks_like_one_is_differentiated(name):
    run, out = launch(CLEAN[name]), np.ones(N, np.float32)
    assert not uw.check(run, (X, out, N))
    tangent = uw.jvp(run, (X, out.copy(), N), {"x": X})["out"]
    gradient = uw.vjp(run, (X, out, N), wrt=["x"])({"out": X})["x"]
    np.testing.assert_allclose(gradient @ X, tangent @ X, rtol=1e-4)


def test_the_sizes_decide():
    run, out = launch(RACES["columns"]), np.zeros(N, np.float32)
    np.testing.assert_array_equal(uw.vjp(run, (X, out, 700), wrt=["x"])({"out": X})["x"][:700], X[:700])
    with pytest.raises(uw.LaunchError, match="race"):
        uw.vjp(run, (X, out, 701), wrt=["x"])


def test_a_launch_after_the_host_has_read_a_value_back(capfd):
    entry = uw.compile("""
    __global__ void total(const float* x, float* out) { out[0] += x[threadIdx.x]; }
    void run(const float* x, float* out) {
      printf("begun\\n");
      float first;
      cudaMemcpy(&first, x, sizeof first, cudaMemcpyDeviceToHost);
      total<<<1, first > 0 ? 8 : 1>>>(x, out);
    }""").run
    assert uw.vjp(entry, (-X, np.zeros(1, np.float32)), wrt=["x"])({"out": X[:1]})["x"].sum() == 1
    assert capfd.readouterr().out == "begun\n"
    with pytest.raises(uw.LaunchError, match="race"):
        uw.vjp(entry, (X, np.zeros(1, np.float32)), wrt=["x"])


def test_a_framework_refuses_the_backward_pass():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    out = uw.torch.call(launch(RACES["one_total"]), (x, torch.zeros(1), N))["out"]
    with pytest.raises(uw.LaunchError, match="race"):
        out.backward()
