# The ReAct paper's task. docs/start/examples.md says where the data comes from.
agent:
  dialect: bracket
  instructions: Answer the question in a few words. Find each page that it needs first.
  max_steps: 7
  max_tokens: 96

environment:
  factory: reactune.examples.hotpotqa:environment
  questions: ../../shared/data/hotpotqa/train-500.json

checker:
  name: exact

tasks:
  train: ../../shared/data/hotpotqa/train-500.json#0:350
  dev: ../../shared/data/hotpotqa/train-500.json#350:400
  test: ../../shared/data/hotpotqa/train-500.json#400:500

# A script that follows each question's supporting facts. Set base_url and model for a real teacher.
teacher:
  reference: true

eval:
  arms: [teacher, base, tuned]
  f1: true
