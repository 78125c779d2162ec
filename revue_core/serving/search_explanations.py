"""Explain a search result: quote the matching snippets, and list the missing keywords."""

from revue_core.features.reason_types import Explanation
from revue_core.search.keyword_query import KeywordQuery
from revue_core.search.snippets import extract_snippets


def explain_search_result(
    query: KeywordQuery, listing_index: int, similar_amenity_index: int | None
) -> Explanation:
    """Build the `search_match` or `search_weak` explanation of one listing.

    `similar_amenity_index` is the amenity that was boosted for its similarity to the phrase.
    """
    index = query.index
    matched, missing, is_weak = query.match_listing(listing_index)
    snippets = extract_snippets(index, listing_index, matched)
    quoted = " and ".join(f"“{snippet}”" for snippet in snippets)
    if not is_weak:
        return Explanation("search_match", {"quotes": snippets}, f"matches your search: {quoted}")

    if matched and not missing:
        text = f"weak match: {quoted}"
    elif (
        similar_amenity_index is not None
        and listing_index in index.listings_by_amenity[similar_amenity_index]
    ):
        snippets = [index.amenities.get_document(similar_amenity_index)]
        text = f"weak match: “{snippets[0]}” is close in meaning"
    elif matched:
        verb = "rules out" if missing[0].is_negated else "says"
        text = f"weak match: {quoted}, but nothing {verb} “{missing[0].text}”"
    else:
        text = "weak match: the nearest in meaning, without your words"
    missing_texts = [
        f"not {keyword.text}" if keyword.is_negated else keyword.text for keyword in missing
    ]
    return Explanation("search_weak", {"quotes": snippets, "missing": missing_texts}, text)
