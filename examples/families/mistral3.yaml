# LoRA on the text model of Mistral Small 3.1.
#   jaxproof train examples/families/mistral3.yaml
model: mistralai/Mistral-Small-3.1-24B-Base-2503
output: runs/mistral3
data:
  train: examples/lighthouse/train.txt
  validation: examples/lighthouse/validation.txt
  seq_len: 128
lora: {rank: 16}
