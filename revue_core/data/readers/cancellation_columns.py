"""Recognise columns that may mark cancellations, by their names or by their values."""

import re

import polars as pl

from revue_core.data.columns import COMMENTS
from revue_core.ingest.contract import PROBE_PREFIX, get_name_key

# Prefix of an unmapped column whose name suggests a status. Other unmapped columns use
# `PROBE_PREFIX`, and only their values are searched.
SUSPECT_PREFIX = "suspect:"
# Stems of "cancelled" in many languages. They match at the start of a word.
_WORD_STEMS = (
    r"cancel(?:l?ed|l?ation|ad[oa]|aci[oó]n|ament|lat[oa]|laz|s?\b|_)|annul(?:[éeal]|ering)"
    r"|anul(?:ad|aci|ow|at)|geannuleerd|storn[oi]|avbok|avbest|aflyst|peruu?t|zru[šs]en|lemond"
    r"|otkazan|[iİ]ptal|dibatalkan|no[-_ ]?show|отмен|скасов|ακυρ"
)
# Stems that match at any position, since most of their languages do not delimit words.
_UNSPACED_STEMS = "取消|キャンセル|취소|ยกเลิก|hủy|huỷ|ملغ|בוטל|रद्द"
_STATUS_CODES = "cxl|cxld|canx|cncl|cnl|canc|void|voided|declined|rejected|[ie]nquiry"
CANCELLED_PREFIX_PATTERN = (
    rf"(?i)^\W*(?:{_WORD_STEMS}|\w?(?:{_UNSPACED_STEMS})|(?:{_STATUS_CODES})\W*$)"
)
CANCELLED_PATTERN = (
    rf"(?i)(?:^|[\W_]|(?-i:[a-z]))(?:cancell?ed)|(?:^|[\W_])(?:{_WORD_STEMS})|{_UNSPACED_STEMS}"
    rf"|^\W*(?:{_STATUS_CODES})\W*$"
)
# For example "Free cancellation" or "Not cancelled".
POLICY_OR_NEGATION_PATTERN = (
    r"(?i)(?:^|[\W_])(?:free|gratis|gratuit[aeo]?|kostenlos\w*|policy|flexible|strict|moderate"
    r"|not|non|nicht|sin|sans|no[ _](?:cancel\w*)|refundable)(?:$|[\W_])|免费|無料|未|不可"
)
MAX_STATUS_CHARACTERS = 60

# Patterns for column names, as `get_name_key` normalises them.
CANCELLATION_NAME = re.compile(
    rf"cancel|annul|^anul|storn|avbok|avbest|aflyst|peruu?t|zru[šs]en|lemond|iptal|noshow|cxl|отмен"
    rf"|скасов|ακυρ|{_UNSPACED_STEMS}"
    r"|^(is|was)?(void(ed)?|deleted|declined|rejected|blocked|ownerblock)(at|on|date|flag|booking)?$"
)
CONFIRMATION_NAME = re.compile(
    r"^(is|was|has)?(confirmed|active|valid|booked|booking|approved|accepted|stayed"
    r"|not(cancell?ed)|confirmad[oa]|confirm[ée]e?|confermat[oa]|best[äa]tigt)(flag)?$"
)
STATUS_NAME = re.compile(
    r"status|statut|^(booking|reservation|res|order)?(state|stage|outcome)$|^estado|^[ée]tat|^stato"
    r"|zustand|situa[cç]|^durum|állapot|^(tila|stav|stan|stare)$|статус|состояние|κατάσταση"
    r"|状态|狀態|状態|ステータス|상태"
)
# Columns such as `payment_status`, which are unrelated to whether a booking is a stay.
UNRELATED_NAME = re.compile(
    r"polic|pol[ií]ti|beding|condition|terms|free|deadline|until|before|able$|allowed|window|insur"
    r"|previous|prior|rateplan|ratename|pay|paid|pago|paiement|zahlung|marital|civil|loyalty|member"
    r"|clean|housekeep|review|sync|invoice|deposit|mail|phone"
)
NEVER_PROBED_NAME = re.compile(
    r"^id$|(reviewer|guest|customer|first|last|full|host|user|listing|property)name$|mail|phone"
    r"|polic|pol[ií]ti|beding|condition|terms|rateplan|ratename"
)
FREE_TEXT_NAME = re.compile("note|nota|notiz|comment|remar|message|request|descri|title|text|feedb")


def select_unmapped_columns(
    header: list[str], source_names: dict[str, str], column_mapping: dict[str, str | None]
) -> dict[str, int]:
    """Return the header index of each column to check for cancellations.

    Each key is `SUSPECT_PREFIX` or `PROBE_PREFIX`, followed by the name's key, so that it is equal
    across parts.
    """
    skipped_keys = {get_name_key(mapped or name) for name, mapped in column_mapping.items()}
    skipped_keys.add(get_name_key(source_names.get("status", "")) or "status")
    matched_keys = set()
    for name, source_name in source_names.items():
        if name.startswith("cancelled"):
            skipped_keys.add(get_name_key(source_name))
        if not name.startswith((COMMENTS, "status")):
            matched_keys.add(get_name_key(source_name))
    ignored_names = {name for name, mapped in column_mapping.items() if mapped is None}
    has_status = "status" in source_names
    should_ignore_cancelled = "cancelled" in ignored_names
    should_ignore_status = "status" in ignored_names or (should_ignore_cancelled and has_status)

    indices = {}
    keys = list(map(get_name_key, header))
    for index, key in enumerate(keys):
        if key in skipped_keys:
            continue
        unique_key = f"{key}:{keys[:index].count(key)}"
        is_relevant = not UNRELATED_NAME.search(key)
        if is_relevant and (CANCELLATION_NAME.search(key) or CONFIRMATION_NAME.search(key)):
            if not should_ignore_cancelled:
                indices[f"{SUSPECT_PREFIX}{unique_key}"] = index
        elif should_ignore_status or key in matched_keys or NEVER_PROBED_NAME.search(key):
            continue
        elif is_relevant and STATUS_NAME.search(key) and not has_status:
            indices[f"{SUSPECT_PREFIX}{unique_key}"] = index
        elif COMMENTS not in source_names or key != get_name_key(source_names[COMMENTS]):
            indices[f"{PROBE_PREFIX}{unique_key}"] = index
    return indices


def reduce_probes(batch: pl.DataFrame, unmapped_names: dict[str, str]) -> pl.DataFrame:
    """Replace each probed column, which may hold personal data, by a mask of cancellations."""
    for name in unmapped_names.keys() & batch.columns:
        if name.startswith(PROBE_PREFIX):
            is_free_text = FREE_TEXT_NAME.search(get_name_key(unmapped_names[name]))
            pattern = CANCELLED_PREFIX_PATTERN if is_free_text else CANCELLED_PATTERN
            batch = batch.with_columns(match_cancellations(batch[name], pattern))
    return batch


def match_cancellations(column: pl.Series, pattern: str = CANCELLED_PATTERN) -> pl.Series:
    """Return whether each value is a short phrase that denotes a cancellation."""
    matches = column.str.contains(pattern).fill_null(False)
    if not matches.any():
        return matches
    is_short = column.str.len_chars() <= MAX_STATUS_CHARACTERS
    return matches & is_short & ~column.str.contains(POLICY_OR_NEGATION_PATTERN)
