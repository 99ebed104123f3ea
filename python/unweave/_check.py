"""The search for races and other faults."""

from unweave._core import Finding
from unweave._derivatives import Arguments, Names, name_list, native_entry, split_arguments
from unweave._module import Entry


def check(run: Entry, args: Arguments, wrt: Names = None, *, non_finite: bool = False) -> list[Finding]:
    """Runs the entry on the interpreter, and returns its races, divergent barriers, bad accesses and undefined reads.

    If there are none, `wrt` has both derivatives by those parameters checked too. `non_finite` also names the
    first operation that makes a NaN or an infinity which reaches global memory. No buffer is changed.
    """
    return native_entry(run).check(*split_arguments(args), name_list(wrt), bool(non_finite))
