"""Extract the amenity name or passage in which a listing matches a keyword."""

from itertools import islice

from revue_core.search.inverted_index import KeywordIndex
from revue_core.search.keyword_query import Keyword, expand_term
from revue_core.search.tokenizer import TOKEN_PATTERN, tokenise_text

MAX_SNIPPETS = 2
CONTEXT_CHARACTERS = 30


def extract_snippets(index: KeywordIndex, listing_index: int, keywords: list[Keyword]) -> list[str]:
    """Extract up to `MAX_SNIPPETS` snippets, skipping matches that an earlier one contains.

    `keywords` are the listing's matched keywords, in descending order of priority.
    """
    snippets: list[str] = []
    for keyword in keywords:
        if len(snippets) == MAX_SNIPPETS:
            break
        if any(set(keyword.positions) < set(other.positions) for other in keywords):
            continue  # The snippet of the matched bigram covers this unigram.
        text, matched_text = _extract_snippet(index, listing_index, keyword)
        if not any(matched_text in earlier_snippet for earlier_snippet in snippets):
            snippets.append(text)
    return snippets


def _extract_snippet(index: KeywordIndex, listing_index: int, keyword: Keyword) -> tuple[str, str]:
    """Return the snippet, and its substring that matches `keyword`.

    Sources by priority: an amenity that is a variant of `keyword`, the text, other amenities.
    """
    terms = keyword.negation_terms if keyword.is_negated else expand_term(keyword.term)
    terms_in_text = [term for term in terms if listing_index in index.texts.get_postings(term)[0]]
    amenity_indices = [] if keyword.is_negated else keyword.amenity_indices.tolist()
    if not terms_in_text:
        for term in terms:
            amenity_indices += index.amenities.get_postings(term)[0].tolist()
    for amenity_index in amenity_indices:
        if listing_index in index.listings_by_amenity[amenity_index]:
            name = index.amenities.get_document(amenity_index)
            return name, name

    document = index.texts.get_document(listing_index)
    document_terms, positions = tokenise_text(document).extract_terms()
    first_position = int(positions[(document_terms == terms_in_text[0]).argmax()])
    token_count = 1 if keyword.is_negated else len(keyword.positions)
    last_position = first_position + token_count - 1
    # Each token has at least one character, so later tokens cannot be in the context.
    tokens = list(islice(TOKEN_PATTERN.finditer(document), last_position + CONTEXT_CHARACTERS))
    start = tokens[first_position].start()
    end = tokens[last_position].end()
    matched_text = document[start:end]

    # Extend by whole tokens, up to a punctuation mark or CONTEXT_CHARACTERS on each side.
    min_start = start - CONTEXT_CHARACTERS
    max_end = end + CONTEXT_CHARACTERS
    for token in reversed(tokens[:first_position]):
        if token.lastgroup == "mark" or token.start() < min_start:
            break
        start = token.start()
    for token in tokens[last_position + 1 :]:
        if token.lastgroup == "mark" or token.end() > max_end:
            break
        end = token.end()
    return " ".join(document[start:end].split()), matched_text
