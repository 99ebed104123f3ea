"""A checkpoint runs a call again in the backward pass. With global variables that must give the same, or be refused."""

import collections
import threading
import weakref
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import CheckpointPolicy

from unweave._errors import ArgumentError
from unweave._pure import Operation, Pattern

_MOST_CHANGES = 4096


class _Finding(NamedTuple):
    """A state that calls have found in turn, with autograd's sequence number at the last. Each thread counts alone."""

    thread: int
    checksum: int
    number: int


_histories: weakref.WeakKeyDictionary[Pattern, collections.deque[_Finding]] = weakref.WeakKeyDictionary()


def before_call(pattern: Pattern) -> None:
    """A compiled checkpoint can be made to save the results. An eager one has already begun to run again."""
    if "recompute" in (tags := torch.fx.traceback.get_current_meta()):
        tags["recompute"] = CheckpointPolicy.MUST_SAVE
    if pattern.influences.updates_device_variables and _is_in_backward() and torch.is_grad_enabled():
        raise ArgumentError(
            f"'{pattern.entry.name}' updates a global variable, so a checkpoint cannot run it again\n"
            "help: call it outside the checkpoint, or pass that memory as an argument"
        )


def after_call(operation: Operation, results: Sequence[Tensor]) -> None:
    """A reentrant checkpoint keeps nothing of its first run, which it makes inside an autograd.Function."""
    if (state := _state_read(operation, results)) is None:
        return
    history = _histories.setdefault(operation.pattern, collections.deque(maxlen=_MOST_CHANGES))
    thread = threading.get_native_id()
    if _is_in_backward():
        node, visit = torch._C._current_autograd_node(), (operation.pattern.key, torch._C._current_graph_task_id())
        if node is None or "Checkpoint" not in node.name() or visit in node.metadata:
            return
        node.metadata[visit] = True
        later = [found for found in list(history) if found.number > node._sequence_nr()]
        # On a GPU the backward pass has a thread of its own.
        later = [found for found in later if found.thread == thread] or later
        if later and later[0].checksum != _checksum(state):
            raise _changed(operation.pattern)
    elif not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        checksum = _checksum(state)
        if history and history[-1][:2] == (thread, checksum):
            history.pop()
        history.append(_Finding(thread, checksum, torch.autograd._get_sequence_nr()))


def state_to_compare(operation: Operation, results: Sequence[Tensor]) -> Tensor | None:
    """Any other checkpoint has hooks, which replace what its first run saved by what its second does."""
    state = _state_read(operation, results)
    return state if state is not None and torch._C._autograd._top_saved_tensors_default_hooks(False) else None


def require_same_state(pattern: Pattern, first: Tensor, saved: Tensor) -> None:
    if not torch.equal(first, saved):
        raise _changed(pattern)


def _state_read(operation: Operation, results: Sequence[Tensor]) -> Tensor | None:
    """None for a trace, and for an entry that sets variables itself, since it finds other values the second time."""
    influences = operation.pattern.influences
    if not operation.uses_variables or influences.writes_constants or influences.writes_device_variables:
        return None
    state = results[len(operation.groups[0])]
    is_wrapped = type(state) is not Tensor or torch._C._functorch.is_functorch_wrapped_tensor(state)
    return None if is_wrapped or state.is_meta else state


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _checksum(state: Tensor) -> int:
    return zlib.crc32(state.cpu().numpy())


def _changed(pattern: Pattern) -> ArgumentError:
    return ArgumentError(
        f"a checkpoint ran '{pattern.entry.name}' again after its global variables had changed\n"
        "help: set them inside the checkpointed function, or only after the backward pass"
    )
