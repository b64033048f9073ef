# Four 80 GB cards on one machine, each with a whole copy of the model.
extends: gpu-80gb.yaml

train:
  processes: 4
  batch_runs: 32
