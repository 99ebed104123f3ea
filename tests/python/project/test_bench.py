"""What the benchmark makes of its contenders' results. Nothing here is timed."""

import importlib
import sys
from concurrent.futures import Future
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from manual import ROOT


@pytest.fixture
def contest(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module("contest")


def test_a_peer_that_is_wrong_or_fails_is_shown_so_and_has_no_ratio(contest):
    def ask(method, name, path, scale):
        if name == "drjit":
            raise contest.compare.Failure("drjit: no LLVM")
        return {"gradient of x": np.full(3, 1.5 if name == "warp" else 1.0)}

    checks = contest.prepare_and_check(dict.fromkeys(["torch", "warp", "drjit", "unweave"], ask), None, 1)
    assert [name for name, check in checks.items() if "error" in check] == ["torch", "unweave"]

    times = {"torch": 6.0, "unweave": 2.0}
    results = [{"name": "a<b", "checks": checks, "forward_backward": times, "forward": times}]
    lines = contest.report.tables(results).splitlines()
    assert lines[2].replace("|", "").split() == ["a<b", "6.00", "wrong", "failed", "2.00", "3.00", "3.00"]
    assert lines[-2:] == ["- a<b, warp: gradient of x is off by 0.5", "- a<b, drjit: no LLVM"]
    labels = set(ElementTree.fromstring(contest.report.chart(results)).itertext())
    assert {"a<b", "3.00 PyTorch", "wrong Warp", "failed Dr.Jit"} <= labels


def test_a_peer_without_a_version_is_absent(contest, monkeypatch):
    monkeypatch.setitem(sys.modules, "peers.with_warp", SimpleNamespace(VERSIONS={"gelu": None}))
    with pytest.raises(contest.Absent):
        contest.peer_calls("with_warp", SimpleNamespace(ENTRY="group_norm"))

    prepared = Future()
    prepared.set_exception(contest.compare.Failure("warp: Absent: "))
    assert contest.judge("warp", prepared, {}) == {"verdict": "absent"}
