"""Keeps a student from inventing a value that its teacher always copied from somewhere.

`learning` finds where each value comes from, and `checking` holds a step to that. Other packages
use `reader`.
"""
