"""Runs the teacher, the base model and the tuned model on the same held-out work."""

from reactune.evaluation.arms import evaluate

__all__ = ["evaluate"]
