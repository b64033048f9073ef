"""Runs the teacher, the base model and the student on the same held-out work, and judges them."""
