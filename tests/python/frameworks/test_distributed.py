import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples/train_distributed.py"


def test_two_processes_on_loopback_train_as_one_does(tmp_path):
    command = [sys.executable, EXAMPLE, "--steps", "30", "--rendezvous", (tmp_path / "meeting").as_uri()]
    environment = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen(command, env=environment | {"RANK": r}, stdout=subprocess.PIPE, text=True) for r in "01"]
    try:
        alone = runpy.run_path(EXAMPLE)["train"](30)
        printed = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert [float(line.split()[-1]) for line in printed[0].splitlines()] == pytest.approx(alone[9::10], rel=1e-8)
    assert alone[-1] < alone[0] / 2
