# Commands read this file when they are run in its folder.
name: orders

agent:
  instructions: Look the order up, then answer in one word.
  max_steps: 4
  max_tokens: 64

environment:
  factory: tools.py:environment

tasks:
  train: train.jsonl
  dev: dev.jsonl
  test: test.jsonl

# A script that follows each task's gold, so that no key is needed. For a real teacher, set these
# two and put its key in $OPENAI_API_KEY.
teacher:
  reference: true
  # base_url: https://api.openai.com/v1
  # model: gpt-4o

# The student writes a shorter dialect, and the gateway translates it for your agent.
format:
  terse: true

# This base is enough for these simple tasks, and trains on a laptop.
# For your own agent: {advice}
train:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  epochs: 2
