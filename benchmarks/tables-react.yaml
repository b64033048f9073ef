# The tables recipe with a student that writes ReAct, and with no grounding. It is the baseline of
# the comparison of recipes, and the benchmarks of training and curation start from it.
extends: ../configs/tables.yaml

format:
  terse: false

serve:
  grounding: false

eval:
  concurrency: 32

calibrate:
  target: 0.95
