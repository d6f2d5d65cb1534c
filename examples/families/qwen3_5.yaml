# LoRA on the text model of Qwen3.5.
#   jaxproof train examples/families/qwen3_5.yaml
model: Qwen/Qwen3.5-4B
output: runs/qwen3_5
data:
  train: examples/keeper/train.jsonl
  validation: examples/keeper/validation.jsonl
lora: {rank: 16}
