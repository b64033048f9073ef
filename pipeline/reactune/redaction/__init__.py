"""Replaces keys and personal data with stand-ins of the same shape."""

from reactune.redaction.runs import Redactor

__all__ = ["Redactor"]
