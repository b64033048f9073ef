# The whole loop with no script: SmolLM3-3B is prompted, and its successes train the student.
# Start the teacher first:
#   reactune serve --untuned HuggingFaceTB/SmolLM3-3B --set serve.max_model_len=2048
extends: tables.yaml

agent:
  examples: ../data/tables/examples.jsonl

teacher:
  reference: false
  base_url: http://127.0.0.1:8000/v1
  extra:
    chat_template_kwargs: {enable_thinking: false}

collect:
  limit: 160
  concurrency: 4

train:
  model: ibm-granite/granite-4.0-350m
  learning_rate: 0.0005

# A hundred runs hold few tool errors, so the student tends to repeat a failed call.
serve:
  second_guesses: 8

improve:
  rounds: 0

eval:
  arms: [teacher, tuned]
  alone: 10
