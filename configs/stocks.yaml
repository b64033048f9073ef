# The quickstart: a stock assistant with one tool, in English and Chinese. It needs no key.
agent:
  dialect: react
  instructions: You are a stock assistant. Look up each company in the question once, then answer.
  examples: ../data/stocks/examples.jsonl
  max_steps: 5
  max_format_errors: 1
  max_tool_errors: 1
  max_tokens: 96

environment:
  factory: reactune.examples.stocks:environment
  prices: ../data/stocks/prices.jsonl

tasks:
  train: ../data/stocks/train.jsonl
  dev: ../data/stocks/dev.jsonl
  test: ../data/stocks/test.jsonl

# Recorded runs of SmolLM2-1.7B-Instruct, and a gold-following reference teacher for the training
# tasks that they do not solve. Set base_url and model to collect from a live teacher instead.
teacher:
  replay: ../data/stocks/teacher-runs.jsonl
  reference: true

collect:
  limit: 400

format:
  prompt: drop
  terse: true

train:
  model: HuggingFaceTB/SmolLM2-135M-Instruct

eval:
  arms: [teacher, base, tuned]
  by: language

# For cache.vector: this agent knows nothing but closing prices, so these words tell it nothing.
cache:
  ignore: [how much, closing, closed, close at, price, share, stock, was, 收盘, 价]
