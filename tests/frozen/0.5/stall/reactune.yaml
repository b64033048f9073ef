version: 1
name: stall
gateway: {record: traffic, port: 0, shutdown_s: 1}
logs: {files: traffic, held_out: 1}
agent: {max_tokens: 24}
train: {model: ../tiny, learning_rate: 0.01, epochs: 1}
serve: {engine: embedded}
eval: {arms: [tuned]}
