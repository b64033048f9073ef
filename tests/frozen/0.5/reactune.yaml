version: 1
name: fruit
agent: {max_tokens: 24}
environment: {tools: "tools.py:price"}
tasks: {train: train.jsonl, dev: dev.jsonl, test: test.jsonl}
teacher: {model: gpt-4o}
collect: {limit: 1}
train: {model: tiny, learning_rate: 0.01, epochs: 2}
serve: {engine: embedded}
eval: {arms: [teacher, tuned, cascade]}
calibrate: {thresholds: [-1]}
improve: {rounds: 1, tasks: 1}
cost: {machine_usd_per_hour: 1}
