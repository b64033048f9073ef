"""Replaces keys and personal data with stand-ins of the same length and pattern.

Other packages use `Redactor`. It finds the sensitive values with `finding`, and `stand_ins` makes
up a replacement for each. In this package a *key* is any secret: an API key, a token or a password.
"""

from reactune.redaction.runs import Redactor

__all__ = ["Redactor"]
