"""Removes case and accents in Python, much as the search's collation does in MySQL."""

import unicodedata


def fold(text: str) -> str:
    """Return text of the same length, so that a position in one is a position in the other."""
    return "".join(unicodedata.normalize("NFD", char)[0].lower()[0] for char in text)
