# A real teacher, and tools that write: GPT-4's runs of WorkBench's calendar tasks (Styles et al.).
agent:
  dialect: tools
  instructions: >-
    Today's date is Thursday, 2023-11-30 and the current time is 00:00:00. Remember the current date
    and time when answering queries. Meetings must not start before 9am or end after 6pm.
  max_steps: 12
  max_tokens: 128
  give_up_on_repeat: true

environment:
  factory: reactune.examples.calendar:environment
  calendars: ../../shared/data/calendar/calendars.jsonl

gateway:
  write_tools: [create_event, update_event, delete_event]

logs:
  files: ../../shared/data/calendar/gpt-4-runs.jsonl

tasks:
  train: ../../shared/data/calendar/train.jsonl
  dev: ../../shared/data/calendar/dev.jsonl
  test: ../../shared/data/calendar/test.jsonl

# The people are synthetic, and their addresses link a question to its event.
redact:
  kinds: []

format:
  prompt: drop
  terse: true
  thoughts: none

train:
  model: ibm-granite/granite-4.0-350m
  learning_rate: 0.0005

serve:
  grounding: true

# There is no teacher to ask. The student searches, and only the checker reads a task's gold.
improve:
  rounds: 1
  tasks: 220
  concurrency: 4

eval:
  concurrency: 4 # As many as llama.cpp writes at once. Raise it for vLLM.
  arms: [base, tuned]
  by: kind

# GPT-4 has no runs of these tasks.
gate:
  against: base
