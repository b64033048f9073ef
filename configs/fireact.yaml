# Logs only: GPT-4's runs from FireAct (Chen et al., 2023). Its search tool cannot be run here, so
# the models are judged on held-out steps.
agent:
  dialect: bracket
  max_tokens: 160

logs:
  files:
    - ../../shared/data/logs/fireact/hotpotqa.jsonl
    - ../../shared/data/logs/fireact/multitask.jsonl
  held_out: 40

curate:
  max_runs: 200

format:
  prompt: drop

train:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
