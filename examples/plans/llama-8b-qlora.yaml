# QLoRA on Llama 3.1 8B, for a card with 12 GB.
#   jaxproof plan examples/plans/llama-8b-qlora.yaml --device RTX-3060
model:
  family: llama
  vocab_size: 128256
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: 8
  max_position_embeddings: 131072
  rope_theta: 500000.0
  rope_scaling:
    rope_type: llama3
    factor: 8.0
    low_freq_factor: 1.0
    high_freq_factor: 4.0
    original_max_position_embeddings: 8192
data:
  seq_len: 2048
lora: {quantize: nf4}
train:
  batch_size: 8
