# The benchmark: crowd-written questions about Wikipedia tables. docs/start/examples.md says how
# to get such data, and how to point this at your own tables.
agent:
  dialect: react
  instructions: Answer the question from the table. The answer is one cell, exactly as it stands.
  max_steps: 6
  max_format_errors: 1
  max_tool_errors: 2
  give_up_on_repeat: true
  max_tokens: 96

environment:
  factory: reactune.examples.tables:environment
  tables: ../../shared/data/tables/tables.jsonl

checker:
  name: exact

tasks:
  train: ../../shared/data/tables/train.jsonl
  dev: ../../shared/data/tables/dev.jsonl
  test: ../../shared/data/tables/test.jsonl

# A script that follows each task's gold. Set base_url and model for a real teacher.
teacher:
  reference: true

collect:
  limit: 1000

format:
  prompt: drop
  terse: true
  thoughts: none

train:
  model: HuggingFaceTB/SmolLM2-135M-Instruct

serve:
  grounding: true
  drafter: phrases

improve:
  rounds: 1
  tasks: 1200
  concurrency: 64

eval:
  arms: [teacher, tuned, cascade] # Add base and large to compare with the untuned models.
  large_model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  alone: 20
  concurrency: 4 # As many as llama.cpp writes at once. Raise it for vLLM.

# An example price for two rented cores. Set your own.
cost:
  machine_usd_per_hour: 0.10
