"""Cooperative cancellation: a long query calls its caller's checkpoint before each batch."""

from collections.abc import Callable
from contextvars import ContextVar

Checkpoint = Callable[[], None]
"""A checkpoint may sleep to pause the query, or raise to cancel it."""

_checkpoint = ContextVar[Checkpoint]("checkpoint", default=lambda: None)


def run_with_checkpoint[Result](query: Callable[[], Result], checkpoint: Checkpoint) -> Result:
    """Run and return `query()`, during which `get_checkpoint` returns `checkpoint`."""
    with _checkpoint.set(checkpoint):
        return query()


def get_checkpoint() -> Checkpoint:
    """Return the checkpoint. Call it in the query's thread: pool threads lack its context."""
    return _checkpoint.get()
