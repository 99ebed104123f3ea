"""The files that commands write."""

import glob
import os
import re
from collections.abc import Iterable, Sequence

from unweave._errors import ArgumentError
from unweave._module import FilePath


def require_apart(outputs: Sequence[FilePath], inputs: Iterable[FilePath]) -> None:
    """Refuses an output that is one of the inputs or another output, under whatever name."""
    taken = {_identity(path): f"'{path}', which this command reads" for path in inputs}
    for path in outputs:
        identity = _identity(path)
        if identity is not None and identity in taken:
            raise ArgumentError(f"writing '{path}' would replace {taken[identity]}\nhelp: give the output another path")
        taken[identity] = f"'{path}', which this command writes too"


def _identity(path: FilePath) -> object:
    """None for a device or a pipe, of which nothing is lost. The folders on the way may not have been made yet."""
    resolved = os.path.realpath(path)
    if not os.path.exists(path) and not os.path.exists(resolved):
        return resolved
    if not os.path.isfile(resolved):
        return None
    status = os.stat(resolved)
    return status.st_dev, status.st_ino


def make_rule(target: FilePath, sources: Iterable[FilePath]) -> bytes:
    """A depfile's text."""
    spelled = (_spell(source, is_target=False) for source in sources)
    return _spell(target, is_target=True) + b": " + b" \\\n  ".join(spelled) + b"\n"


def _spell(path: FilePath, is_target: bool) -> bytes:
    """Make and Ninja agree on the escapes of four characters. Others that are special to make are refused."""
    name = os.path.realpath(path)
    special = re.search(r"[\x00-\x1f;=|\\]|[ )]\Z" + (r"|%|&\Z" if is_target else ""), name)
    if not special and set(glob.glob(name)) - {name}:
        special = re.search(r"[*?\[]", name)
    if special:
        raise ArgumentError(
            f"a depfile cannot name {name!r}, since make would misread its {special[0]!r}\n"
            "help: rename it, or leave out --depfile"
        )
    return re.sub(rb"([ #:])", rb"\\\1", os.fsencode(name)).replace(b"$", b"$$")
