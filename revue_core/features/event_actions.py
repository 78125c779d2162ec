"""Infer from an event's kind what the guest did."""

import re

VIEW_ACTION = "looked at"
# A verb phrase for the kinds that contain one of these patterns, in descending order of intent.
# Other kinds are never cited, because they may not be the guest's act, or may show dislike.
ACTION_PATTERNS = {
    "started to book": r"checkout|cart|basket",
    "asked about": r"[ie]nquir|contact|message",
    "saved": r"save|wish|favou?rite|bookmark|\blike|\bheart",
    VIEW_ACTION: r"(?<!re)view|click|detail|\bvisit",
}
NEGATIVE_KIND_PATTERN = r"\b(un|dis)|\bnot?\b|remov|delet|hid(e|den)"
# Impressions, such as Google Analytics' `view_item_list`, and messages that the guest received.
PASSIVE_KIND_PATTERN = (
    r"impression|list ?view|item ?list\b|promo|banner|(results?|search|ad) view|view (search|ad\b)"
    r"|receiv|deliver|remind|from ?host|\bhost ?(message|repl)|(mail|push|sms)(?!.*click)"
)


def find_action(kind: str) -> str | None:
    """Return the key of `ACTION_PATTERNS` that describes `kind`, or None if it is never cited."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", kind).lower()
    if re.search(NEGATIVE_KIND_PATTERN, words) or re.search(PASSIVE_KIND_PATTERN, words):
        return None
    matches = (action for action, pattern in ACTION_PATTERNS.items() if re.search(pattern, words))
    return next(matches, None)
