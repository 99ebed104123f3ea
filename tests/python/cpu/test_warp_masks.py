"""A mask may name lanes that have left. Lanes that would meet it from another branch are an error."""

import numpy as np
import pytest

import unweave as uw

X = np.linspace(1, 2, 64, dtype=np.float32)


def kernel(body, backend):
    source = f"""__global__ void k(const float* x, float* y) {{
      int i = threadIdx.x, lane = i % 32;
      float v = x[i], r = 0;
      {body}
      y[i] = r;
    }}"""
    return uw.compile(source, backend=backend).k[1, 64]


APART = {
    "shuffles": "if (lane < 16) r = __shfl_xor_sync(~0u, v, 16); else r = 2 * __shfl_xor_sync(~0u, 3 * v, 16);",
    "ballots": "if (lane % 2) r = v * __popc(__ballot_sync(~0u, v > 1)); else r = __popc(__ballot_sync(~0u, v > 0));",
    "in_turn": """if (lane < 16) r = __shfl_xor_sync(~0u, v, 16);
                  if (lane >= 16) r = 2 * __shfl_xor_sync(~0u, 3 * v, 16);""",
    "iterations": "for (int k = 0; k < 2 * (int)x[0]; ++k) if (lane / 16 == k) r = __shfl_xor_sync(~0u, v, 16);",
}


@pytest.mark.parametrize("name", APART)
def test_lanes_that_meet_across_branches_are_an_error(name, backend):
    with pytest.raises(uw.LaunchError, match="another branch"):
        kernel(APART[name], backend)(X, 0 * X)


PAIRS, LANE = np.arange(64) ^ 1, np.arange(64) % 32
TOGETHER = {
    "a_mask_for_each_half": (
        "if (lane < 16) r = __shfl_xor_sync(0xffffu, v, 1); else r = 2 * __shfl_xor_sync(0xffff0000u, v, 1);",
        1 + (LANE >= 16),
    ),
    "the_others_return": ("if (lane >= 8) return; r = __shfl_xor_sync(~0u, v, 1);", LANE < 8),
    "a_branch_for_each_warp": (
        "if (x[i / 32 * 32] < 1.5f) r = __shfl_xor_sync(~0u, v, 1); else r = 2 * __shfl_xor_sync(~0u, v, 1);",
        1 + (np.arange(64) >= 32),
    ),
}


@pytest.mark.parametrize("name", TOGETHER)
def test_lanes_that_meet_where_they_stand(name, backend):
    body, weights = TOGETHER[name]
    y = 0 * X
    gradient = uw.vjp(kernel(body, backend), (X, y), wrt=["x"])({"y": X})["x"]
    np.testing.assert_array_equal(y, weights * X[PAIRS])
    np.testing.assert_array_equal(gradient, (weights * X)[PAIRS])
