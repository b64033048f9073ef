# One 24 GB card: QLoRA. The model is Apache-2.0, text only, good in Chinese, has no thinking mode,
# and its template holds tool calls. Merged, it serves from the same card in bfloat16.
train:
  model: Qwen/Qwen3-4B-Instruct-2507
  quantize: 4bit
  gradient_checkpointing: true
  learning_rate: 0.0002
  epochs: 2
  batch_runs: 16
  pack_tokens: 4096
  max_run_tokens: 8192  # A limit for the card's memory. The model itself takes far more.
