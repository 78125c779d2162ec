"""Warnings that accompany a query's results, such as why they are empty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from revue_core.common.logs import log

MAX_NAMES_PER_MESSAGE = 5


@dataclass(frozen=True)
class Notice:
    """A warning about a query."""

    code: str
    """A stable identifier for programs, such as `unknown_name`."""
    message: str
    """The warning as a sentence."""
    values: dict[str, Any] = field(default_factory=dict)
    """The message's parameters, all JSON-serialisable."""


NoticeCallback = Callable[[Notice], object]


def emit_notices(notify: NoticeCallback | None, *notices: Notice) -> None:
    """Pass each notice to `notify`, or log it as a warning if `notify` is None."""
    for notice in notices:
        if notify:
            notify(notice)
        else:
            log.warning("%s", notice.message)


def ignore_notice(notice: Notice) -> None:
    """A `NoticeCallback` that discards `notice` without logging it."""


def build_unknown_guest_notice() -> Notice:
    return Notice("unknown_guest", "This guest is not known, so the order is not personalised.")


def build_unknown_listings_notice(ids: Sequence[object], outcome: str = "skipped") -> Notice:
    distinct_ids = list(dict.fromkeys(map(str, ids)))
    message = f"Listings that are not in this release were {outcome}: {format_names(distinct_ids)}."
    return Notice("unknown_listings", message, {"listing_ids": distinct_ids})


def build_unknown_kinds_notice(unknown_kinds: list[str], known_kinds: list[str]) -> Notice:
    message = (
        f"Activity of the kinds {format_names(unknown_kinds)} was skipped: "
        f"this release supports {', '.join(known_kinds)}."
    )
    return Notice("unknown_kinds", message, {"kinds": unknown_kinds})


def format_names(names: Sequence[str]) -> str:
    """Join up to `MAX_NAMES_PER_MESSAGE` `names`, quoted to prevent message injection."""
    omitted_count = len(names) - MAX_NAMES_PER_MESSAGE
    quoted = ", ".join(repr(name[:60]) for name in names[:MAX_NAMES_PER_MESSAGE])
    return f"{quoted} and {omitted_count:,} more" if omitted_count > 0 else quoted
