"""The repair of races between blocks that uw.check offers."""

import json
from pathlib import Path

import numpy as np
import pytest
from conformance import run as conformance
from kernels import zeros

import unweave as uw
from unweave._cli import execute

HAZARDS = Path(conformance.__file__).parent / "hazards"


@pytest.mark.parametrize("name", ["accumulate_then_finish", "two_phase", "zero_then_accumulate"])
def test_the_repair_that_is_offered_works(name):
    case = conformance.load_case(HAZARDS / name)
    arguments = case.arguments(np.random.default_rng(0))
    findings = uw.check(conformance.bind(case), arguments)
    (line,) = {line for finding in findings for line in finding.grid_barriers}
    assert f"pass --grid-barrier {line} " in str(findings[0])

    case.WRT = [next(iter(arguments))]
    assert uw.check(conformance.bind(case, grid_barriers=[line]), arguments, case.WRT) == []
    conformance.check_case(case, grid_barriers=[line])


PHASES = """\
#define ALL(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
__device__ void add_to(float& sum, float term) { atomicAdd(&sum, term); }
__global__ void normalize(float* x, float* y, int n) {
  ALL(i, 1) y[0] = 0;
  __syncthreads();
  ALL(i, n) add_to(y[0], x[i] * x[i]);
  __syncthreads();
  ALL(i, 1) y[0] = rsqrtf(y[0]);
  __syncthreads();
  ALL(i, n) x[i] *= y[0];
}
__global__ void smooth(float* x, float* y, int n) {
  for (int step = 0; step < n / 16; ++step) {
    ALL(i, n) y[i] = x[(i + 1) % n];
    __syncthreads();
    ALL(i, n) x[i] += y[(i + 1) % n];
    __syncthreads();
  }
}
__global__ void in_place(float* x, float* y, int n) {
  for (int step = 0; step < n / 64; ++step) {
    ALL(i, 1 << 30) { x[0] += 1; break; }
    __syncthreads();
  }
}
"""


def offered(name, blocks=2, **options):
    arguments = (np.linspace(1, 2, 64, dtype=np.float32), zeros(64), 64)
    findings = uw.check(uw.compile(PHASES, **options)[name][blocks, 32], arguments)
    return findings and sorted({line for finding in findings for line in finding.grid_barriers}), findings


@pytest.mark.parametrize(("name", "lines"), [("normalize", [5, 7, 9]), ("smooth", [15, 17])])
def test_phases_race_only_in_a_row_wider_than_a_block(name, lines):
    assert offered(name, blocks=1)[1] == []
    assert offered(name)[0] == lines
    assert offered(name, grid_barriers=lines)[1] == []


def test_no_repair_is_offered_for_a_race_within_a_phase():
    lines, findings = offered("in_place")
    assert "grid-race" in [finding.kind for finding in findings]
    assert lines == []


def test_the_commands_offer_and_print_the_repair(capsys):
    path = str(HAZARDS / "two_phase.cu")
    command = ["check", path, "--grid", "2", "--block", "4", "x=randn:8", "energy=zeros:8", "out=zeros:8", "n=8"]
    assert execute([*command, "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)
    assert finding | {"message": "", "diagnostic": ""} == {
        "kind": "grid-race",
        "file": path,
        "lines": [5, 7],
        "buffer": "energy",
        "index": 4,
        "blocks": [[1, 0, 0], [0, 0, 0]],
        "threads": [[0, 0, 0], [3, 0, 0]],
        "grid_barriers": [6],
        "message": "",
        "diagnostic": "",
    }
    assert "\n    6 |   __syncthreads();\n      |   ^\n" in finding["diagnostic"]
    assert execute([*command, "--grid-barrier", "6"]) == 0
    assert execute(["grad", path, "--mode", "primal", "--grid-barrier", "6"]) == 0
    assert capsys.readouterr().out.count("stream>>>") == 2
