# chat-lora.yaml, with the frozen base in 4 bits. A `-bnb-4bit` repo works as `model` too.
#   jaxproof train examples/qlora.yaml
#   jaxproof generate runs/qlora --prompt "What is snow?"
#   jaxproof export runs/qlora merged --merge
model: HuggingFaceTB/SmolLM2-135M-Instruct
output: runs/qlora
data:
  train: examples/keeper/train.jsonl
  validation: examples/keeper/validation.jsonl
  seq_len: 256
lora: {rank: 16, alpha: 32, quantize: nf4}
train:
  epochs: 4
  batch_size: 2
optimizer:
  learning_rate: 5e-4
  warmup_steps: 2
