"""Keyword search: tokenizer, inverted index, query parser, snippets and amenity matching."""
