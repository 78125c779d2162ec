"""Convert texts to search terms: unigrams, bigrams, negated words and modifiers.

A token id is a 32-bit integer, and a term packs one or two of them into 64 bits. Releases store
terms, so a change that alters them must keep the previous tokenisation for existing indexes.
"""

import unicodedata
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import polars as pl
import regex

# Special ids, for tokens that are not keywords.
CLAUSE_BREAK, STOP_WORD, OR, NOT, NO, AVAILABILITY_WORD, PORTUGUESE_MARKER = range(7)
# Tags, which are packed with a word's id to form a term.
NEGATED, MODIFIER = 7, 8
MIN_WORD_ID = 9
# The Portuguese preposition "no", which is indexed as an ordinary word.
PORTUGUESE_NO = MIN_WORD_ID

_WORDS_BY_SPECIAL_ID = {
    CLAUSE_BREAK: "and but with plus et avec mais y con pero und mit aber e ma и с но",
    STOP_WORD: "a an the any some of in on at to for from by near into is are be has have it "
    "its i we you my our your me there this that as so very want need looking please somewhere "
    "le la les de du des un une à au aux en dans sur pour près est el los las del al para por "
    "der die das ein eine im zum für ist il di della nel per o os do het een в на для",
    OR: "or nor ou ni oder или",
    NOT: "not non never without isn't aren't don't doesn't cannot can't sans pas sin ohne kein "
    "keine keinen nicht senza sem não geen zonder niet без нет не χωρίς bez",
    NO: "no",
    # In Portuguese "no" means "in the". These words near it identify that sense.
    PORTUGUESE_MARKER: "com uma um em na da ao",
    AVAILABILITY_WORD: "allowed permitted accepted available provided included welcome",
}
_SPECIAL_ID_BY_WORD = {
    word.casefold(): special_id
    for special_id, words in _WORDS_BY_SPECIAL_ID.items()
    for word in words.split()
}
# In scripts without spaces each character is a token, and character bigrams approximate words.
_UNSPACED = r"\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
TOKEN_PATTERN = regex.compile(
    rf"(?V1)(?P<letter>[[{_UNSPACED}]&&\p{{L}}]\p{{M}}*)"
    rf"|(?P<word>(?i:wi-fi)|[[\p{{L}}\p{{N}}]--[{_UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]*"
    r"(?:['’][st]\b)?)"
    r"|(?P<mark>[[\p{P}\p{S}\n]--[-'’\"“”]]|(?<![^ ])-(?![^ ]))"
)
_ACCENT = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{M}+")
# Strip only number and case affixes. A full stemmer would match "parking" to "near the park".
_AFFIX = regex.compile(
    r"'s$|(?<=\w{2}(?:ch|sh|x|ss))es$|(?<=\w{2}[^s])s$|^ال(?=\w{3})"
    r"|(?<=\w{3})(?:ами|ями|ого|[аяоеыиу][мйхюяе]|[аяоеыиуюь]|[αηοε][σν]?|οι|ου|ων|ι)$"
)
_IE_SUFFIX = regex.compile(r"(?<=[a-z]{3})ie$")
_MAX_NEGATED_WORDS = 2
# Tokens on each side of a negation that are searched for its scope and for Portuguese markers.
_NEGATION_WINDOW = 10
TEXT_BATCH_SIZE = 10_000

# Whether two adjacent token ids form a fixed expression, such as "hot tub".
CollocationPredicate = Callable[[int, int], bool]


@lru_cache(20_000)
def get_token_id(token: str) -> int:
    """Return the special id of `token`, or else the hash of its case-folded, unaccented stem."""
    word = unicodedata.normalize("NFKC", token).casefold().replace("’", "'").replace("i-f", "if")
    special_id = _SPECIAL_ID_BY_WORD.get(word)
    if special_id is not None:
        return special_id
    if not word[0].isalnum():
        return CLAUSE_BREAK
    stem = _AFFIX.sub("", _ACCENT.sub("", unicodedata.normalize("NFD", word)))
    return max(zlib.crc32(_IE_SUFFIX.sub("y", stem).encode()), MIN_WORD_ID + 1)


# A compound head's modifier is indexed only in the bigram: "pool table" must not match "pool".
COMPOUND_HEAD_IDS = [
    get_token_id(word) for word in ("table", "view", "glasses", "essentials", "nearby")
]
_FREE_ID = get_token_id("free")
# Words that a following "free" negates, as in "step-free".
_NEGATED_BY_FREE_IDS = {
    get_token_id(word) for word in ("step", "stair", "smoke", "pet", "barrier", "allergen")
}


def pack_term(first: int | np.ndarray, second: int | np.ndarray) -> np.ndarray:
    """Return the uint64 term of two word ids, or of a tag (`NEGATED`, `MODIFIER`) and a word id."""
    return np.asarray(first, np.uint64) << np.uint64(32) | np.asarray(second, np.uint64)


@dataclass(frozen=True)
class Tokens:
    """The tokens of one text, or of several texts concatenated."""

    ids: np.ndarray
    is_negated: np.ndarray
    end_offsets: np.ndarray
    """For each text, the position after its last token, which is a `CLAUSE_BREAK`."""

    def extract_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all terms in text order, and the position of each term's first token.

        A word directly followed by another is a modifier, like "bike" in "bike trail". It
        yields a unigram tagged `MODIFIER`, and then the bigram.
        """
        ids = self.ids
        next_ids = np.roll(ids, -1)
        is_word = ids >= MIN_WORD_ID
        is_affirmed = is_word & ~self.is_negated
        is_modifier = is_affirmed & np.roll(is_affirmed, -1)
        has_unigram = is_word & ~(is_modifier & np.isin(next_ids, COMPOUND_HEAD_IDS))
        tags = np.uint8(NEGATED) * self.is_negated + np.uint8(MODIFIER) * is_modifier

        # Each token has two slots: its unigram, and the bigram that it starts.
        used_slots = np.flatnonzero(np.stack([has_unigram, is_modifier], 1))
        high_bits = np.stack([tags, ids], 1).take(used_slots)
        low_bits = np.stack([ids, next_ids], 1).take(used_slots)
        return pack_term(high_bits, low_bits), used_slots >> 1


def tokenise_text(text: str, is_collocation: CollocationPredicate | None = None) -> Tokens:
    """Tokenise one text and mark its negated words.

    Args:
        text: A listing's text without markup, or a search phrase.
        is_collocation: If given, a negation extends to a second word only if this returns True
            for the two token ids. If None, it always extends.
    """
    ids = np.array([*_split_to_token_ids(text), CLAUSE_BREAK], np.uint32)
    return _mark_negations(ids, np.array([len(ids)]), is_collocation)


def tokenise_in_batches(texts: pl.Series) -> Iterator[Tokens]:
    """Yield the tokens of `TEXT_BATCH_SIZE` texts at a time.

    Each distinct space-delimited chunk is tokenised only once.
    """
    import pyarrow as pa  # Imported lazily: serving never builds an index.

    split_chunk = cache(_split_to_token_ids)
    for start in range(0, len(texts), TEXT_BATCH_SIZE):
        # The appended full stop becomes the CLAUSE_BREAK that ends each text.
        chunks = (texts.slice(start, TEXT_BATCH_SIZE) + " .").str.split(" ").to_arrow()
        encoded = chunks.flatten().dictionary_encode()
        ids_by_distinct_chunk = pa.array(
            map(split_chunk, encoded.dictionary.to_pylist()), pa.list_(pa.uint32())
        )
        ids_by_chunk = ids_by_distinct_chunk.take(encoded.indices)
        end_offsets = ids_by_chunk.offsets.to_numpy()[chunks.offsets.to_numpy()[1:]]
        yield _mark_negations(ids_by_chunk.flatten().to_numpy().copy(), end_offsets, None)


def _split_to_token_ids(text: str) -> list[int]:
    if text.isascii() and text.isalnum():
        return [get_token_id(text)]
    return [get_token_id(match[0]) for match in TOKEN_PATTERN.finditer(text)]


def _mark_negations(
    ids: np.ndarray, end_offsets: np.ndarray, is_collocation: CollocationPredicate | None
) -> Tokens:
    """Find the negated words. Rewrites a negating "free" and a Portuguese "no" in `ids`."""
    is_negated = np.zeros(len(ids), bool)
    for position in np.flatnonzero(ids == _FREE_ID).tolist():
        if int(ids[position - 1]) in _NEGATED_BY_FREE_IDS:
            is_negated[position - 1] = True
            ids[position] = STOP_WORD

    for position in np.flatnonzero((ids == NOT) | (ids == NO)).tolist():
        text_index = int(end_offsets.searchsorted(position, side="right"))
        text_start = end_offsets[text_index - 1] if text_index else 0
        window_start = max(position - _NEGATION_WINDOW, text_start)
        window_end = min(position + _NEGATION_WINDOW, end_offsets[text_index])
        window = ids[window_start:window_end].tolist()
        is_portuguese = PORTUGUESE_MARKER in window or (
            is_collocation is not None and is_collocation(PORTUGUESE_NO, int(ids[position + 1]))
        )
        if ids[position] == NO and is_portuguese:
            ids[position] = PORTUGUESE_NO
        else:
            scope = _find_negation_scope(window, position - window_start, is_collocation)
            is_negated[[window_start + offset for offset in scope]] = True
    return Tokens(ids, is_negated, end_offsets)


def _find_negation_scope(
    ids: list[int], negation_position: int, is_collocation: CollocationPredicate | None
) -> list[int]:
    """Return the positions of the negated words.

    They follow the negation in "no pets or parties", and precede it in "pets are not allowed".
    """
    is_backward = ids[negation_position + 1] == AVAILABILITY_WORD
    if is_backward:
        positions = range(negation_position - 1, -1, -1)
    else:
        positions = range(negation_position + 1, len(ids))

    scope: list[int] = []
    word_count = 0  # Since the negation, or since the last "or".
    for position in positions:
        token_id = ids[position]
        if token_id == OR:
            word_count = 0
        elif token_id >= MIN_WORD_ID:
            if word_count == _MAX_NEGATED_WORDS:
                break
            if word_count and is_collocation is not None:
                bigram_start = position if is_backward else position - 1
                if not is_collocation(ids[bigram_start], ids[bigram_start + 1]):
                    break
            scope.append(position)
            word_count += 1
        elif word_count or token_id != STOP_WORD:
            break
    return scope
