"""The report of `unweave list`."""

from dataclasses import dataclass
from textwrap import indent

from unweave import _core
from unweave._errors import ArgumentError, CompileError
from unweave._module import Module, describe_skipped


@dataclass
class Listed:
    """One entry. `differentiable` is None for a template, whose instances may differ."""

    name: str
    signature: str
    line: int
    is_template: bool
    differentiable: bool | None = None
    reason: str | None = None
    parameters: dict[str, str] | None = None


def list_entries(module: Module, names: list[str]) -> list[Listed]:
    """Those that are named, or else all."""
    declarations = module._native.entries()
    if not names:
        return [_examine(module, declaration.name, declaration) for declaration in declarations]
    return [_examine(module, name, _declaration_of(module, name, declarations)) for name in names]


def _declaration_of(module: Module, name: str, declarations: list[_core.Declaration]) -> _core.Declaration:
    base, bracket, _ = name.partition("<")
    wanted = (base.strip().removeprefix("::"), bool(bracket))
    for declaration in declarations:
        if (declaration.name, declaration.is_template) == wanted:
            return declaration
    raise ArgumentError(f"'{module[name].name}' is not among the entries")  # Looking it up says why.


def _examine(module: Module, name: str, declaration: _core.Declaration) -> Listed:
    listed = Listed(name, declaration.signature, declaration.line, declaration.is_template)
    if declaration.is_template and "<" not in name:
        listed.reason = f"give its template arguments, as in --entry '{name}<...>'"
        return listed
    try:
        entry = module[name]
        listed.parameters = entry.parameters
        for mode in (_core.Mode.forward, _core.Mode.reverse):
            entry._native.listing(None, mode, _core.Stage.host, None)
    except (ArgumentError, CompileError) as refusal:
        listed.reason = str(refusal)
    listed.differentiable = listed.reason is None
    return listed


def as_text(file: str, entries: list[Listed], skipped: list[_core.SkippedInclude]) -> str:
    lines = [describe_skipped(include) for include in skipped]
    for entry in entries:
        lines.append(f"{file}:{entry.line}: {entry.signature}")
        if entry.differentiable is None:
            lines.append(f"  a template: {entry.reason}")
        else:
            lines.append(f"  {entry.name} {'can' if entry.differentiable else 'cannot'} be differentiated")
            lines += [indent(entry.reason, "    ")] if entry.reason else []
    return "\n".join(lines if entries else [*lines, f"{file} defines no entries"])
