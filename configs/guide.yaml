# Chinese conversations in which the teachers are human clerks, cut from CrossWOZ (Zhu et al.).
agent:
  dialect: tools
  max_steps: 4
  max_tokens: 128
  give_up_on_repeat: true

environment:
  factory: reactune.examples.guide:environment
  places: ../../shared/data/guide/places.jsonl

logs:
  files: ../../shared/data/guide/clerk-runs.jsonl

tasks:
  dev: ../../shared/data/guide/dev.jsonl
  test: ../../shared/data/guide/test.jsonl

# The phone numbers and addresses are those of public places.
redact:
  kinds: []

# So that two cores train in time. On a GPU, leave this out.
curate:
  max_runs: 320

format:
  prompt: drop
  terse: true

train:
  model: ibm-granite/granite-4.0-350m
  learning_rate: 0.0005

serve:
  grounding: true

eval:
  concurrency: 4 # As many as llama.cpp writes at once. Raise it for vLLM.
  arms: [base, tuned]

# The clerks cannot be run.
gate:
  against: base
