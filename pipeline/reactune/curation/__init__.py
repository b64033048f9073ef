"""Selects the runs and steps worth training on, and gives a reason for each that it leaves out.

`select.py` is the stage. A run passes through these modules, in this order:

1. `labelling` and `judge` give an outcome to a run that has none, and `reviewed` applies a
   person's labels.
2. `filter_chain` applies the `filters`, which look at one run at a time, and redacts the run.
3. `choosing` and `duplicates` compare the runs that passed, by their `signatures`.
4. `split` holds some of them out for dev and test.

`funnel.py` turns the counts into a table.
"""
