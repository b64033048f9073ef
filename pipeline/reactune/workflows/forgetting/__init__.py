"""Removes a person's conversations from a recording, and from what was made of it.

stage          The command. It calls the others in this order.
conversations  Finds the records of those conversations.
derived        Removes them from runs, examples, labels, caches and reports.
models         Names the models that were trained on them.
recording      Writes the days of the recording anew. It is last, so that a rerun finds them again.
"""
