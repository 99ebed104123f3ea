"""The calling convention of emitted CUDA, and what the conformance cases do not reach."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from emitted import ORDERS, compile_with_nvcc, emulate, launchers
from kernels import needs_nvcc

import unweave as uw
from unweave._cli import execute

SOURCE = Path(__file__).with_name("emitted_features.cu")
CASES = Path(__file__).parents[2] / "conformance" / "cases"
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONFIGURATION = 1, 2, 9

REQUESTS = {
    "scale": {"wrt": ["x", "a"]},
    "scale_overwrite": {"wrt": ["x", "a"], "overwrite": True, "block": 32},
    "scale_alias": {"wrt": ["x"], "alias": {"y": "x"}},
    "square_in_place": {},
    "scatter": {},
    "masked_overwrite": {"overwrite": True},
    "transform": {},
    "transform_jvp": {"mode": "forward"},
    "constant_outputs_jvp": {"mode": "forward", "wrt": ["x"]},
    "with_globals": {},
    "names": {},
    "talk": {},
    "ticket": {},
    "many_tickets": {},
    "large_shared": {},
    "uneven_shuffles": {},
    "integers": {"mode": "primal"},
    "swaps": {},
    "log_gamma": {},
    "untyped": {},
    "local_or_global": {},
    "packed": {"mode": "primal"},
    "strided_update": {},
    "rounding": {"mode": "primal"},
}


@cache
def module():
    return uw.load(SOURCE, backend="interpreter")


def kernel_of(name):
    return module()[re.sub("_(overwrite|alias|jvp)$", "", name)]


@cache
def files():
    return {name: uw.emit_cuda(kernel_of(name), **request) for name, request in REQUESTS.items()}


@cache
def emulated():
    return emulate(files())


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def zeros(size, dtype=np.float32):
    return np.zeros(size, dtype)


def expect_interpreters_gradient(name, launch, args, output, wrt):
    """Runs the file under each order, with gradients that start as ones unless it overwrites them."""
    cotangent = noise(args[output].size)
    live = {key: np.copy(value) if isinstance(value, np.ndarray) else value for key, value in args.items()}
    want = uw.vjp(kernel_of(name)[launch], live, wrt)({output: cotangent})
    overwrites = REQUESTS[name].get("overwrite", False)
    values = args | {f"d_{key}": np.full(np.size(args[key]), np.nan if overwrites else 1, np.float32) for key in wrt}
    values |= {f"d_{output}": cotangent} | {f"{key}_count": np.size(value) for key, value in args.items()}
    for order in ORDERS:
        outcome = emulated()[name].run(launch, values, order, trace=1)
        assert outcome.returned == [0, 0, 0] and outcome.synchronized == 0
        np.testing.assert_allclose(outcome.buffers[output], live[output], rtol=1e-5, atol=1e-6)
        for key in wrt:
            kept = not overwrites and key != output
            np.testing.assert_allclose(outcome.buffers[f"d_{key}"], want[key] + kept, rtol=1e-4, atol=1e-5)
        if output not in wrt:
            np.testing.assert_array_equal(outcome.buffers[f"d_{output}"], cotangent)
    return outcome


@needs_nvcc
def test_nvcc_has_no_warning():
    assert compile_with_nvcc(files())


def test_signatures():
    heads = [" ".join(head.split()) for head in re.findall(r"^cudaError_t (.*?) \{", files()["scale"], re.M | re.S)]
    start = "dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream, const float* x, float a, float* y, int n"
    assert heads == [
        f"scale_forward({start}, scale_residuals* residuals)",
        f"scale_backward({start}, float* d_x, float* d_a, const float* d_y, const scale_residuals&)",
        "scale_release(cudaStream_t, scale_residuals*)",
    ]
    assert "struct scale_residuals {};" in files()["scale"]


def test_only_what_is_copied_or_cleared_has_a_count():
    counts = {
        name: sorted({word for words in launchers(text).values() for word in words if word.endswith("_count")})
        for name, text in files().items()
    }
    assert {name: words for name, words in counts.items() if words} == {
        "scale_alias": ["x_count"],
        "square_in_place": ["x_count"],
        "scatter": ["y_count"],
        "masked_overwrite": ["x_count"],
        "strided_update": ["x_count"],
        "ticket": ["y_count"],
        "many_tickets": ["counter_count", "y_count"],
    }


def test_the_source_shows_through():
    primal = uw.emit_cuda(module().scale, "primal")
    assert "__launch_bounds__(128, 2)" in primal and "__launch_bounds__(128) scale_backward" in files()["scale"]
    assert "const float* __restrict__ x, " in primal
    assert "  const int i = blockIdx.x * blockDim.x + threadIdx.x;  // line 7\n" in primal
    assert "point[0].position[t]" in files()["transform"]
    assert "for (int k = 0; k < n; ++k) {" in files()["swaps"]
    vectors = uw.emit_cuda(uw.load(CASES / "float4_loads.cu").rotary, "primal")
    assert "reinterpret_cast<const float4*>(x)[i]" in vectors and "make_float4(" in vectors


def test_nvcc_is_left_nothing_to_fuse():
    assert "y[1] = __fadd_rn(product, x[2]);" in files()["rounding"]
    assert "y[2] = fmaf(x[3], x[4], x[5]);" in files()["rounding"]
    assert "y[3] = x[6] + x[7];" in files()["rounding"]


SCALE = {"x": noise(70), "a": 1.5, "y": zeros(70), "n": 70}


@pytest.mark.parametrize("launch", [(3, 32, 0), (2, 45, 0), (1, 128, 0), ((3, 2), 32, 0), (3, (32, 2), 0)], ids=str)
def test_any_shape_even_where_threads_repeat_each_other(launch):
    outcome = expect_interpreters_gradient("scale", launch, SCALE, "y", ["x", "a"])
    repeats = np.size(launch[0]) + np.size(launch[1]) > 2
    assert outcome.launches[-1][0] == f"scale_backward_kernel<{str(not repeats).lower()}>"
    assert emulated()["scale"].findings(outcome) == []


@pytest.mark.parametrize(("grid", "launches"), [(3, 2), ((3, 2), 3)])
def test_overwriting_clears_only_if_it_must(grid, launches):
    outcome = expect_interpreters_gradient("scale_overwrite", (grid, 32, 0), SCALE, "y", ["x", "a"])
    assert len(outcome.launches) == launches


@pytest.mark.parametrize(
    ("name", "launch", "args", "output", "wrt"),
    [
        ("square_in_place", (1, 32, 0), {"x": noise(40)}, "x", ["x"]),
        ("scatter", (1, 32, 0), {"x": noise(16), "to": np.arange(32, dtype="i") // 2 * 3, "y": zeros(50)}, "y", ["x"]),
        ("masked_overwrite", (1, 32, 0), {"x": noise(40), "keep": noise(32) > 0, "y": zeros(32)}, "y", ["x"]),
        ("with_globals", (1, 32, 0), {"x": noise(32), "y": zeros(32)}, "y", ["x"]),
        ("large_shared", (1, 64, 0), {"x": noise(32), "y": zeros(64)}, "y", ["x"]),
        ("log_gamma", (1, 32, 0), {"x": np.linspace(-3.3, 40, 32, dtype="f"), "y": zeros(32)}, "y", ["x"]),
        ("untyped", (1, 32, 0), {"x": noise(32), "y": zeros(32)}, "y", ["x"]),
        ("local_or_global", (1, 32, 0), {"x": noise(4), "y": zeros(32), "n": 13}, "y", ["x"]),
        ("strided_update", (1, 8, 0), {"x": noise(40), "stride": 8, "n": 5}, "x", ["x"]),
        ("strided_update", (1, 8, 0), {"x": noise(40), "stride": 0, "n": 5}, "x", ["x"]),
        ("swaps", (1, 1, 0), {"x": noise(3), "y": zeros(3), "n": 8}, "y", ["x"]),
        (
            "uneven_shuffles",
            (1, 60, 0),
            {"x": noise(52), "rounds": np.arange(13, dtype="i") % 4, "y": zeros(52), "n": 52},
            "y",
            ["x"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gradient(name, launch, args, output, wrt):
    expect_interpreters_gradient(name, launch, args, output, wrt)


def test_the_launchers_check_what_the_file_assumes():
    x, y = noise(70), zeros(70)
    values = SCALE | {"x": x, "y": y, "d_x": zeros(70), "d_a": zeros(1), "d_y": noise(70), "x_count": 70}

    def returned(name, block=32, grid=3, **changes):
        return emulated()[name].run((grid, block, 0), values | changes).returned[:2]

    assert returned("scale", y=x) == [INVALID_VALUE] * 2
    assert returned("scale", d_x=values["d_y"]) == [0, INVALID_VALUE]
    assert returned("scale_overwrite", block=64) == [INVALID_CONFIGURATION] * 2
    assert returned("scale_alias") == [INVALID_VALUE] * 2
    assert returned("scale", grid=0) == [0, 0]


def test_aliases_are_one_buffer():
    x, d_x = noise(70), noise(71)[:70]
    outcome = emulated()["scale_alias"].run((3, 32, 0), SCALE | {"x": x, "y": x, "d_x": d_x, "x_count": 70})
    np.testing.assert_allclose(outcome.buffers["x"], 1.5 * x * x, rtol=1e-6)
    np.testing.assert_allclose(outcome.buffers["d_x"], 3 * x * d_x, rtol=1e-6)


def tickets(rounds):
    size = 32 * rounds
    values = {"x": noise(32), "counter": zeros(1, "i"), "y": zeros(size), "d_x": zeros(32), "d_y": noise(size)}
    return values | {"rounds": rounds, "y_count": size, "counter_count": 1}


@pytest.mark.parametrize(
    ("name", "rounds", "waits"), [("ticket", 1, 0), ("many_tickets", 2, 1), ("many_tickets", 9, 2)]
)
@pytest.mark.parametrize("order", ORDERS)
def test_the_log_holds_what_the_scheduler_chose(name, rounds, waits, order):
    values = tickets(rounds)
    outcome = emulated()[name].run((1, 32, 0), values, order)
    assert (outcome.returned, outcome.synchronized, outcome.buffers["counter"]) == ([0] * 3, waits, 32 * rounds)
    x, y = values["x"], outcome.buffers["y"]
    np.testing.assert_allclose(outcome.buffers["d_x"], 2 * x * ((y == (x * x)[:, None]) @ values["d_y"]), atol=1e-5)


def test_nothing_leaks_when_memory_runs_out():
    values = {"x": noise(32), "d_x": noise(32), "x_count": 32}
    assert emulated()["scatter"].run(
        (1, 32, 0), values | {"to": zeros(32, "i"), "y": zeros(1), "d_y": zeros(1), "y_count": 1}, allocations=0
    ).returned == [0, OUT_OF_MEMORY, 0]
    for allocations in range(4):
        outcome = emulated()["many_tickets"].run((1, 32, 0), tickets(9), allocations=allocations, stop=1)
        assert outcome.returned == [OUT_OF_MEMORY]


AFFINE = np.dtype([("steps", "i2"), ("gain", "f8"), ("offsets", "f4", 3)], align=True)
POINT = np.dtype([("position", "f4", 3), ("kind", "i4")])


def test_structs_have_derivatives_in_their_own_layout():
    points, lanes, seed = zeros(32, POINT), np.arange(32), noise(32)
    points["position"], points["kind"] = noise(32, 3), lanes % 3
    chosen = points["position"][lanes, lanes % 3]
    values = {"map": np.array([(3, 1.5, (1, 2, 3))], AFFINE), "points": points, "out": zeros(32)}
    values |= {"d_map": zeros(1, AFFINE), "d_points": zeros(32, POINT), "d_out": seed}
    got = emulated()["transform"].run((1, 32, 0), values).buffers
    np.testing.assert_allclose(got["out"], 1.5 * chosen + 6, rtol=1e-6)
    np.testing.assert_allclose(got["d_map"]["gain"], chosen @ seed, rtol=1e-5)
    np.testing.assert_allclose(got["d_map"]["offsets"][0], [0, 3 * seed.sum(), 0], rtol=1e-5)
    np.testing.assert_allclose(got["d_points"]["position"], 1.5 * seed[:, None] * np.eye(3)[lanes % 3], rtol=1e-6)

    values["d_map"] = np.array([(0, 2, (5, 7, 9))], AFFINE)
    got = emulated()["transform_jvp"].run((1, 32, 0), values).buffers
    np.testing.assert_allclose(got["d_out"], 2 * chosen + 21, rtol=1e-6)


def test_a_packed_struct_is_read_by_bytes():
    items = np.array([(-1, 2.5), (3, 0.5)], [("sign", "i1"), ("value", "f4")])
    assert list(emulated()["packed"].run((1, 2, 0), {"items": items, "y": zeros(2)}).buffers["y"]) == [-2.5, 1.5]


def test_integers_mean_what_they_do_on_the_interpreter():
    edges = np.array([0, 1, -1, 7, -33, 2**31 - 1, -(2**31), 0x12345678], np.int32)
    floats = np.resize(np.array([0.5, -1.5, 3e9, -3e9, 1e30, np.nan, -np.inf], np.float32), 64)
    values = {"a": np.repeat(edges, 8), "b": np.tile(edges, 8), "f": floats, "out": zeros(64 * 30, np.int64)}
    got = emulated()["integers"].run((1, 64, 0), values).buffers["out"]
    module().integers[1, 64](**values)
    np.testing.assert_array_equal(got, values["out"])


def test_printf_and_assert():
    values = {"x": np.float32([1, 2]), "y": zeros(2), "n": 2**40, "d_x": zeros(2), "d_y": zeros(2)}
    assert emulated()["talk"].run((1, 2, 0), values).output.count(f'x "is" 2.0 of {2**40}??! \\ 100%\n') == 1
    with pytest.raises(AssertionError, match="unlucky"):
        emulated()["talk"].run((1, 2, 0), values | {"n": 13})


def test_the_sources_names_win_over_ours():
    (names, _) = filter(None, launchers(files()["names"]).values())
    assert names[:5] == ["grid_2", "block", "shared_bytes", "grid", "stream"]


def test_a_path_stays_text():
    text = uw.emit_cuda(uw.compile(SOURCE.read_text(), path="a*/\n#error b??/é\\").scale)
    assert text.isascii() and not re.search(r"^#error|\\$|\?\?/", text, re.M)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"mode": "backward"}, uw.ArgumentError, "the modes are: primal, forward, reverse"),
        ({"mode": "primal", "wrt": "x"}, uw.ArgumentError, "differentiates nothing"),
        ({"mode": "forward", "overwrite": True}, uw.ArgumentError, "only for the mode 'reverse'"),
        ({"wrt": "n"}, uw.ArgumentError, "holds no floats"),
        ({"wrt": "z"}, uw.ArgumentError, "x, a, y, n"),
        ({"alias": {"x": "a"}}, uw.ArgumentError, "is not a pointer"),
        ({"alias": "x=y"}, uw.ArgumentError, "alias must be"),
        ({"checkpoints": 1}, uw.ArgumentError, "from 2 to 255"),
        ({"block": 2048}, uw.LaunchError, "1024"),
        ({"block": 256}, uw.LaunchError, "launch bounds"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        uw.emit_cuda(module().scale, **options)


def test_the_command(tmp_path, capsys):
    command = ["grad", str(SOURCE), "--entry", "scale"]
    assert execute([*command, "--wrt", "x,a", "--overwrite", "--block", "32", "-o", str(tmp_path / "out.cu")]) == 0
    assert (tmp_path / "out.cu").read_text() == files()["scale_overwrite"]
    assert execute([*command, "--wrt", "x", "--alias", "y=x"]) == 0
    assert capsys.readouterr().out == files()["scale_alias"]

    copy = tmp_path / "copy.cu"
    copy.write_bytes(SOURCE.read_bytes())
    assert execute(["grad", str(copy), "--entry", "scale", "-o", str(copy)]) == 2
    assert copy.read_bytes() == SOURCE.read_bytes()


def test_an_output_that_depends_on_no_input_gets_a_zero_tangent():
    x, stale = noise(32), np.full(32, 7, np.float32)
    values = {"x": x, "d_x": x, "y": zeros(32), "z": zeros(32), "d_y": stale.copy(), "d_z": stale}
    values |= {"pairs": zeros(64), "d_pairs": np.full(64, 7, np.float32)}
    got = emulated()["constant_outputs_jvp"].run((1, 32, 0), values).buffers
    np.testing.assert_array_equal(got["d_y"], 2 * x)
    np.testing.assert_array_equal(got["d_z"], np.where(np.arange(32) < 16, 0, stale))
    np.testing.assert_array_equal(got["d_pairs"], np.stack([x, 0 * x], 1).ravel())
