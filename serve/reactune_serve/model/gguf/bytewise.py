"""Spells text with one character for each of its UTF-8 bytes, for the file that Reactune serves.

A token can be a part of a character. llama-server reports no log-probability for such a token, and
answers with an error if a reply's bytes are not UTF-8. If each byte is a character of its own,
neither can happen. Its replies, stop strings and grammars are then all spelt in this way.
"""


def spell_bytes(text: str) -> str:
    """Return the characters U+0000 to U+00FF that stand for the bytes of `text`."""
    return text.encode().decode("latin-1")


def read_bytes(spelt: str) -> bytes:
    """Return the bytes that such characters stand for."""
    return spelt.encode("latin-1")
