"""The tools and checkers of the bundled examples. They use only the public API.

Models are trained on the docstrings of the tool functions, on what the tools return or raise, and
on the thoughts of the reference teachers. A change to any of that text makes recorded runs and
trained models out of date.
"""
