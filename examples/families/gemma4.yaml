# LoRA on the text model of Gemma 4.
#   jaxproof train examples/families/gemma4.yaml
model: google/gemma-4-E2B-it
output: runs/gemma4
data:
  train: examples/keeper/train.jsonl
  validation: examples/keeper/validation.jsonl
lora: {rank: 16}
