"""Settings of the whole process."""

from unweave import _core
from unweave._derivatives import whole_number
from unweave._errors import ArgumentError


def get_num_threads() -> int:
    """How many threads run kernels on the CPU."""
    return _core.thread_count()


def set_num_threads(count: int | None) -> None:
    """None goes back to UNWEAVE_NUM_THREADS, or else to the number of cores that the process may now run on."""
    if (number := whole_number("count", count, "threads")) == 0:
        raise ArgumentError("the number of threads cannot be 0\nhelp: give None for the default")
    _core.set_thread_count(number or 0)


def is_deterministic() -> bool:
    return _core.is_deterministic()


def set_deterministic(on: bool) -> None:
    """Makes results on the CPU the same bit for bit, from run to run and with any number of threads."""
    _core.set_deterministic(bool(on))
