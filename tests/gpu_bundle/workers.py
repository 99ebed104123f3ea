"""Runs jobs in worker processes, so that one which hangs, crashes or spoils its CUDA context harms no other.

A worker is a new Python that takes a line of JSON for each job, and answers with one. It is not forked, as CUDA does
not survive that, and it serves many jobs, as importing PyTorch takes seconds.
"""

import contextlib
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import deque
from dataclasses import dataclass, field
from itertools import chain
from types import SimpleNamespace

PASSED, FAILED, NOT_RUN, OUT_OF_TIME = STATUSES = "passed", "failed", "not run", "out of time"
SLOW_FACTOR = 3
GRACE_S = 5
OUTPUT_BYTES = 2000


class NotRun(Exception):
    """Raised by a job for which the machine lacks something."""


@dataclass(frozen=True)
class Job:
    name: str
    function: str  # "module:name". It takes the settings and the arguments, and may return a dict of figures.
    arguments: tuple = ()
    is_slow: bool = False  # it gets a longer limit
    is_contained: bool = False  # only a program that it starts uses the GPU, so its failure leaves the worker sound
    is_optional: bool = False  # it runs none of unweave's code, so whatever goes wrong is no failure


@dataclass
class Result:
    name: str
    status: str
    detail: str = ""
    figures: dict = field(default_factory=dict)
    seconds: float = 0


class Worker:
    def __init__(self, settings):
        self.settings, self.process, self.job, self.queue = settings, None, None, deque()

    def fileno(self):
        return self.process.stdout.fileno()

    def begin(self, job, deadline):
        if not self.process:
            self.output = tempfile.TemporaryFile()  # noqa: SIM115
            command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
            self.process = subprocess.Popen(command, 0, None, pipe, pipe, self.output, start_new_session=True)
        self.job, self.start = job, time.monotonic()
        self.limit = self.settings["limit"] * (SLOW_FACTOR if job.is_slow else 1)
        self.due = min(self.start + self.limit, deadline)
        request = json.dumps([job.function, self.settings, job.arguments, self.limit])
        with contextlib.suppress(BrokenPipeError):  # collect() finds that it has died
            self.process.stdin.write(request.encode() + b"\n")

    def collect(self):
        line = self.process.stdout.readline()
        if not line.endswith(b"\n"):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE_S)
            return self._lose(FAILED, f"its process ended with status {self.process.returncode}")
        status, detail, figures = json.loads(line)
        if status == FAILED and not self.job.is_contained:
            self.stop()
        return self._result(status, detail, figures)

    def abandon(self):
        if self.due < self.start + self.limit:
            return self._lose(OUT_OF_TIME, f"the stage ended when it had run for {self.due - self.start:.0f} s")
        return self._lose(FAILED, f"it gave no result in {self.limit:g} s")

    def stop(self):
        """Ends the compilers and programs that it has started too."""
        if not self.process:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a driver can hold on to a process
            self.process.wait(GRACE_S)
        for file in (self.process.stdin, self.process.stdout, self.output):
            file.close()
        self.process = None

    def _lose(self, status, detail):
        size = os.fstat(self.output.fileno()).st_size
        last_words = os.pread(self.output.fileno(), OUTPUT_BYTES, max(size - OUTPUT_BYTES, 0)).decode(errors="replace")
        self.stop()
        return self._result(status, f"{detail}\n{last_words}".strip(), {})

    def _result(self, status, detail, figures):
        job, self.job = self.job, None
        status = NOT_RUN if job.is_optional and status != PASSED else status
        return Result(job.name, status, detail, figures, round(time.monotonic() - self.start, 2))


def run_groups(groups, settings, width, deadline):
    """Yields a result for each job, as they come. The jobs of a group run in order, so they can share what they build.

    `settings["limit"]` is the seconds that a job may take.
    """
    waiting, workers = deque(map(deque, filter(None, groups))), [Worker(settings) for _ in range(width)]
    try:
        while True:
            for worker in workers:
                if not worker.job and (worker.queue or waiting) and time.monotonic() < deadline:
                    worker.queue = worker.queue or waiting.popleft()
                    worker.begin(worker.queue.popleft(), deadline)
            if not (busy := [worker for worker in workers if worker.job]):
                break
            ready = select.select(busy, [], [], max(min(worker.due for worker in busy) - time.monotonic(), 0))[0]
            overdue = [worker for worker in busy if worker not in ready and worker.due <= time.monotonic()]
            yield from map(Worker.collect, ready)
            yield from map(Worker.abandon, overdue)
        for job in chain(*(worker.queue for worker in workers), *waiting):
            yield Result(job.name, OUT_OF_TIME, "the stage ended before its turn")
    finally:
        for worker in workers:
            worker.stop()


def attempt(function, settings, arguments):
    module, _, name = function.partition(":")
    try:
        return PASSED, "", getattr(importlib.import_module(module), name)(SimpleNamespace(**settings), *arguments) or {}
    except NotRun as reason:
        return NOT_RUN, str(reason), {}
    except Exception as error:
        return FAILED, f"{type(error).__name__}: {error}\n{''.join(traceback.format_tb(error.__traceback__))}", {}


def serve():
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        *request, limit = json.loads(line)
        signal.alarm(int(limit) + 2 * GRACE_S)  # in case nothing is left to stop this process
        print(json.dumps(attempt(*request)), file=replies, flush=True)
        signal.alarm(0)


if __name__ == "__main__":
    # Under the name by which the jobs know NotRun.
    importlib.import_module(__spec__.name).serve()
