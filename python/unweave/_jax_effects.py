"""What JAX is told about calls that use global variables.

It neither drops, repeats nor moves a call that has an effect, and keeps those of an ordered effect in order, by a token
that each takes from the one before. It has no public way to define an effect, so its private modules are used here.
"""

import contextlib
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import core, dispatch, effects
from jax.interpreters import mlir

from unweave import _variables
from unweave._errors import CompileError
from unweave._pure import Pattern


class VariablesEffect(effects.Effect):
    """That of a call whose variables only the host sets. It needs no token, so JAX allows it in more places."""

    def __repr__(self) -> str:
        return type(self).__name__


class OrderedVariablesEffect(VariablesEffect):
    pass


_UNORDERED, _ORDERED = VariablesEffect(), OrderedVariablesEffect()
effects.lowerable_effects.add_type(VariablesEffect)
effects.control_flow_allowed_effects.add_type(VariablesEffect)
effects.custom_derivatives_allowed_effects.add_type(VariablesEffect)
effects.remat_allowed_effects.add_type(VariablesEffect)
effects.partial_eval_kept_effects.add_type(OrderedVariablesEffect)
effects.ordered_effects.add_type(OrderedVariablesEffect)
effects.shardable_ordered_effects.add_type(OrderedVariablesEffect)

_writers: weakref.WeakSet[Pattern] = weakref.WeakSet()
"""Those that JAX has been given. A pattern lives as long as its module."""


def _writers_beside(pattern: Pattern) -> list[Pattern]:
    return [writer for writer in _writers if writer.entry._module is pattern.entry._module]


def effect_of(pattern: Pattern) -> VariablesEffect | None:
    influences = pattern.influences
    if not influences.state_bytes:
        return None
    _variables.barriers.add(await_calls)
    if influences.writes_constants or influences.writes_device_variables:
        _writers.add(pattern)
    are_constants_set = any(writer.influences.writes_constants for writer in _writers_beside(pattern))
    return _ORDERED if influences.uses_device_variables or are_constants_set else _UNORDERED


def refuse_hoisting(pattern: Pattern) -> None:
    """To differentiate a scan, JAX takes out of it whatever has the same operands in each step, effects or not."""
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(None))
    if _writers_beside(pattern) and "_scan_known_hoisting" in callers:
        raise CompileError(
            f"'{pattern.entry.name}' uses global variables that calls write, and has the same arguments in each step "
            "of a scan, so JAX would run it only once\nhelp: pass that memory as an argument"
        )


def await_calls() -> None:
    """A call that failed says so through its results. Its token is dropped, or it would fail each later call too."""
    tokens = dispatch.runtime_tokens
    for token in filter(None, [tokens.current_tokens.pop(_ORDERED, None), *tokens.output_runtime_tokens.values()]):
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            token.block_until_ready()


def lower(
    rule: Callable[..., Any], context: Any, operands: Sequence[Any], pattern: Pattern, effect: VariablesEffect
) -> Any:
    """Applies a lowering rule that takes a token as its last operand and gives one as its last result, or none."""
    _require_order(context, pattern, effect)
    if effect is _UNORDERED:
        return rule(context, *operands)
    token = core.abstract_token
    with_token = context.replace(avals_in=[*context.avals_in, token], avals_out=[*context.avals_out, token])
    *results, after = rule(with_token, *operands, context.tokens_in.get(effect))
    context.set_tokens_out(context.tokens_in.update_tokens(mlir.TokenSet({effect: after})))
    return results


def _require_order(context: Any, pattern: Pattern, effect: VariablesEffect) -> None:
    axes = context.module_context.axis_context
    devices = axes.mesh.size if hasattr(axes, "mesh") else getattr(axes, "num_devices", 1)
    if devices > 1 and pattern in _writers:
        raise CompileError(
            f"'{pattern.entry.name}' writes a global variable, so it cannot run on {devices} devices at once\n"
            "help: pass that memory as an argument"
        )
    if effect is not effect_of(pattern):
        raise CompileError(
            f"'{pattern.entry.name}' was traced before a host function that sets __constant__ data, so JAX would not "
            "keep the two in order\nhelp: call that function once first, or pass the data as an argument"
        )
