"""Runs the teacher, the base model and the student on the same held-out work, and compares them.

`stage.py` runs the arms, `gate.py` holds the pass/fail rules, and `figures.py` computes the report.
"""
