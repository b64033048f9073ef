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
  dev: ../../shared/data/calendar/dev.jsonl
  test: ../../shared/data/calendar/test.jsonl

# The people are synthetic, and their addresses link a question to its event.
redact:
  kinds: []

format:
  prompt: drop
  terse: true

train:
  model: ibm-granite/granite-4.0-350m
  epochs: 2.5
  learning_rate: 0.0005

eval:
  arms: [base, tuned]
  by: kind

# GPT-4 has no runs of these tasks.
gate:
  against: base
