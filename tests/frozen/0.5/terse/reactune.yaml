version: 1
name: terse
logs: {files: log.jsonl, held_out: 2}
format: {prompt: drop, terse: true}
train: {candidates: [../tiny], epochs: 1}
serve: {engine: embedded, grounding: true}
agent: {max_tokens: 8}
eval: {arms: [tuned]}
