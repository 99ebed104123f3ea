"""The code of an entry, as `unweave ir` prints it, for tests of whether an optimisation took place."""

from unweave import _core


def listing(run, args, stage, wrt=None):
    mode = _core.Mode.reverse if wrt else _core.Mode.primal
    return run._native.listing(((), args), mode, _core.Stage[stage], wrt)
