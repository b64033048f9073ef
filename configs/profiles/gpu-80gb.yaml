# One 80 GB card: a larger model in bfloat16. Its thinking is switched off in training and serving.
extends: gpu-24gb.yaml

train:
  model: Qwen/Qwen3-8B
  quantize: null
  pack_tokens: 16384
  max_run_tokens: 16384
