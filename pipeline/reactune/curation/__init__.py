"""Selects the runs and steps worth training on, and gives a reason for each that it leaves out."""
