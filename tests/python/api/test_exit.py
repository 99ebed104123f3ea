"""A process may end, fork or be interrupted whatever its threads are doing in unweave."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import atexit, os, signal, sys, threading, time
import numpy as np
{first}
import unweave as uw

SOURCE = "__global__ void k(const float* x, float* y, int n) {{ while (!threadIdx.x && n--) *y = sinf(*y + *x); }}"
run, x = uw.compile(SOURCE).k[1, 1], np.ones(1, np.float32)
gradient = lambda run: uw.vjp(run, (x, x.copy(), 3), "x")({{"y": x}})["x"]


def repeat(work, threads=2):
    def loop():
        while True:
            work()

    for _ in range(threads):
        threading.Thread(target=loop, daemon=True).start()
    time.sleep(0.3)
"""


def run(script, first="", status=0):
    command = [sys.executable, "-c", PRELUDE.format(first=first) + script]
    environment = os.environ | {"UNWEAVE_CACHE_DIR": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (status, "")
    return done.stdout


@pytest.fixture
def endless_source(tmp_path):
    """Clang waits for ever for this header."""
    os.mkfifo(tmp_path / "pipe.h")
    return f'#include "{tmp_path}/pipe.h"'


DAEMONS = {
    "in_short_calls": "gradient(run); repeat(lambda: gradient(run))",
    "in_a_long_kernel": "run(x, x.copy(), 1); repeat(lambda: run[2**31 - 1, 1](x, x.copy(), 1000))",
    "compiling": "repeat(lambda: gradient(uw.compile(SOURCE).k[1, 1]))",
    "in_a_callback": """
is_inside = threading.Event()
def backward(x, d_y):
    is_inside.set()
    while True:
        time.sleep(0.001)
repeat(lambda: uw.gradcheck(run, (x, x.copy(), 1), "x", backward=backward), 1)
assert is_inside.wait(100)""",
    "in_pytorch": """import torch
work = lambda n: uw.torch.call(run[n, 1], (torch.ones(1), torch.ones(1), 1000))
work(1); repeat(lambda: work(2**31 - 1), 1); repeat(lambda: work(1), 1)""",
    "in_short_calls_of_xla": """import jax
work = jax.jit(lambda x: uw.jax.call(run, (x, x, 10000))["y"])
work(x).block_until_ready(); repeat(lambda: work(x).block_until_ready(), 1)""",
    "in_xla": """import jax
work = jax.jit(lambda x, n: uw.jax.call(run[2**10, 1], (x, x, n))["y"])
work(x, 1).block_until_ready(); repeat(lambda: work(x, 2**20).block_until_ready(), 1)""",
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "in_pytorch")) for name in DAEMONS]
)
def test_the_process_ends_with_its_own_status_while_a_daemon_is(name):
    assert run(DAEMONS[name] + "\nprint('done')\nsys.exit(7)", status=7) == "done\n"


def test_the_process_ends_while_a_daemon_is_stuck_in_clang(endless_source):
    assert run(f"repeat(lambda: uw.compile({endless_source!r}))\nprint('done')\nsys.exit(7)", status=7) == "done\n"


def test_exit_handlers_and_destructors_may_still_use_it():
    script = """
def finish():
    thread = threading.Thread(target=lambda: (is_ending.wait(), print(gradient(run).size)), daemon=True)
    thread.start()
    return lambda: (is_ending.set(), thread.join())
class Last:
    def __del__(self, run=run._native.run, x=x):
        run((x, x, 1), {})
        print("last")
is_ending, last = threading.Event(), Last()
late = finish()
"""
    assert run(script, first="atexit.register(lambda: late())") == "1\nlast\n"


def test_ctrl_c_ends_the_wait_for_clang(endless_source):
    script = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    uw.compile({endless_source!r})
except KeyboardInterrupt:
    print(gradient(run).size)
"""
    assert run(script) == "1\n"


def test_a_fork_waits_for_the_thread_that_is_compiling():
    script = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
blocks = [1]
def work():
    blocks[0] += 1
    gradient(run[1, blocks[0]])
repeat(work, 1)
for _ in range(3):
    if os.fork() == 0:
        signal.alarm(60)
        gradient(run[1, blocks[0]])
        os._exit(0)
    assert os.wait()[1] == 0
"""
    run(script)
