"""Gives JAX a primitive's rule for reverse mode. The table of those rules is private, and their form keeps changing."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src.interpreters import ad
from jax.extend.core import Primitive

Rule = Callable[..., Any]
"""Takes which operands move, the operands and the parameters. Returns the results, which of them move, what to save,
and a function from that and the tangents of the operands to those of the results."""


def _plain(rule: Rule) -> Rule:
    """JAX may first say whether it is for a vjp."""
    return lambda *arguments, **parameters: rule(*arguments[isinstance(arguments[0], bool) :], **parameters)


def _with_structured_residuals(rule: Rule) -> Rule:
    """In JAX 0.11 there is a second kind of residual."""

    def adapted(*arguments: Any, **parameters: Any) -> Any:
        results, is_moved, saved, linear = _plain(rule)(*arguments, **parameters)
        return results, is_moved, saved, None, lambda saved, _, *tangents: linear(saved, *tangents)

    return adapted


def register(primitive: Primitive, rule: Rule) -> None:
    """Uses the form that works for a trivial primitive. If none does, JAX falls back on the rule for forward mode."""
    identity = Primitive("identity")
    identity.multiple_results = True

    def linearize(is_moved: Any, x: Any) -> Any:
        return [x], is_moved, [], lambda _, tangent: [tangent]

    for form in (_plain, _with_structured_residuals):
        with contextlib.suppress(Exception):
            ad.primitive_linearizations[identity] = form(linearize)
            jax.eval_shape(jax.grad(lambda x: identity.bind(x)[0]), np.float32(0))
            ad.primitive_linearizations[primitive] = form(rule)
            return
