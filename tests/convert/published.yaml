# The settings of published models, without token ids, and how many parameters each model has.
# From SmolLM3 on, the parameters are as transformers counts them, on torch's meta device.
# Lists of rotary factors are filled in by the test.
Llama 3.1 8B:
  parameters: 8030261248
  positions: 131072
  config: {model_type: llama, vocab_size: 128256, hidden_size: 4096, intermediate_size: 14336,
    num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 8, pretraining_tp: 1,
    max_position_embeddings: 131072, rope_theta: 500000.0, rms_norm_eps: 1.0e-5,
    rope_scaling: {rope_type: llama3, factor: 8.0, low_freq_factor: 1.0, high_freq_factor: 4.0,
      original_max_position_embeddings: 8192}}
Llama 3.2 1B:
  parameters: 1235814400
  positions: 131072
  config: {model_type: llama, vocab_size: 128256, hidden_size: 2048, intermediate_size: 8192,
    num_hidden_layers: 16, num_attention_heads: 32, num_key_value_heads: 8, head_dim: 64,
    max_position_embeddings: 131072, rope_theta: 500000.0, tie_word_embeddings: true,
    rope_scaling: {rope_type: llama3, factor: 32.0, low_freq_factor: 1.0, high_freq_factor: 4.0,
      original_max_position_embeddings: 8192}}
Pythia 70M:
  parameters: 70426624
  positions: 2048
  config: {model_type: gpt_neox, vocab_size: 50304, hidden_size: 512, intermediate_size: 2048,
    num_hidden_layers: 6, num_attention_heads: 8, rotary_emb_base: 10000, rotary_pct: 0.25,
    use_parallel_residual: true}
Mistral 7B:
  parameters: 7241732096
  positions: 32768
  config: {model_type: mistral, vocab_size: 32000, hidden_size: 4096, intermediate_size: 14336,
    num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 8,
    max_position_embeddings: 32768, rope_theta: 10000.0, sliding_window: 4096}
Qwen2.5 0.5B:
  parameters: 494032768
  positions: 32768
  config: {model_type: qwen2, vocab_size: 151936, hidden_size: 896, intermediate_size: 4864,
    num_hidden_layers: 24, num_attention_heads: 14, num_key_value_heads: 2, rope_theta: 1000000.0,
    max_position_embeddings: 32768, max_window_layers: 24, sliding_window: 32768, use_mrope: false,
    use_sliding_window: false, tie_word_embeddings: true}
Qwen3 0.6B:
  parameters: 596049920
  positions: 40960
  config: {model_type: qwen3, vocab_size: 151936, hidden_size: 1024, intermediate_size: 3072,
    num_hidden_layers: 28, num_attention_heads: 16, num_key_value_heads: 8, head_dim: 128,
    max_position_embeddings: 40960, max_window_layers: 28, rope_theta: 1000000, rope_scaling: null,
    sliding_window: null, use_sliding_window: false, tie_word_embeddings: true}
Gemma 2B:
  parameters: 2506172416
  positions: 8192
  config: {model_type: gemma, vocab_size: 256000, hidden_size: 2048, intermediate_size: 16384,
    num_hidden_layers: 18, num_attention_heads: 8, num_key_value_heads: 1, head_dim: 256,
    hidden_act: gelu, rope_theta: 10000.0, rope_scaling: null}
Gemma 2 2B:
  parameters: 2614341888
  positions: 8192
  config: {model_type: gemma2, vocab_size: 256000, hidden_size: 2304, intermediate_size: 9216,
    num_hidden_layers: 26, num_attention_heads: 8, num_key_value_heads: 4, head_dim: 256,
    hidden_act: gelu_pytorch_tanh, hidden_activation: gelu_pytorch_tanh, query_pre_attn_scalar: 256,
    attn_logit_softcapping: 50.0, final_logit_softcapping: 30.0, sliding_window: 4096,
    cache_implementation: hybrid}
Gemma 3 1B:
  parameters: 999885952
  positions: 32768
  config: {model_type: gemma3_text, vocab_size: 262144, hidden_size: 1152, intermediate_size: 6912,
    num_hidden_layers: 26, num_attention_heads: 4, num_key_value_heads: 1, head_dim: 256,
    max_position_embeddings: 32768, rope_theta: 1000000, rope_local_base_freq: 10000,
    rope_scaling: null, sliding_window: 512, sliding_window_pattern: 6, query_pre_attn_scalar: 256,
    attn_logit_softcapping: null, final_logit_softcapping: null, cache_implementation: hybrid}
Phi-2:
  parameters: 2779683840
  positions: 2048
  config: {model_type: phi, vocab_size: 51200, hidden_size: 2560, intermediate_size: 10240,
    num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 32, qk_layernorm: false,
    partial_rotary_factor: 0.4, resid_pdrop: 0.1, embd_pdrop: 0.0, rope_scaling: null}
Phi-3 mini 4k:
  parameters: 3821079552
  positions: 4096
  config: &phi3 {model_type: phi3, vocab_size: 32064, hidden_size: 3072, intermediate_size: 8192,
    num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 32, attention_bias: false,
    max_position_embeddings: 4096, original_max_position_embeddings: 4096, embd_pdrop: 0.0,
    sliding_window: 2047, rope_scaling: null}
Phi-3 mini 128k:
  parameters: 3821079552
  positions: 131072
  config: &long {<<: *phi3, max_position_embeddings: 131072, sliding_window: 262144,
    rope_scaling: {type: longrope}}
Phi-4 mini:
  parameters: 3836021760
  positions: 131072
  config: {<<: *long, vocab_size: 200064, num_attention_heads: 24, num_key_value_heads: 8,
    partial_rotary_factor: 0.75, tie_word_embeddings: true, lm_head_bias: false, mlp_bias: false}
SmolLM3 3B:
  parameters: 3075098624
  positions: 65536
  config: {model_type: smollm3, vocab_size: 128256, hidden_size: 2048, intermediate_size: 11008,
    num_hidden_layers: 36, num_attention_heads: 16, num_key_value_heads: 4, rope_theta: 5000000.0,
    max_position_embeddings: 65536, rope_scaling: null, no_rope_layer_interval: 4, pretraining_tp: 2,
    sliding_window: null, use_sliding_window: false, tie_word_embeddings: true}
OLMo 2 1B:
  parameters: 1484916736
  positions: 4096
  config: {model_type: olmo2, vocab_size: 100352, hidden_size: 2048, intermediate_size: 8192,
    num_hidden_layers: 16, num_attention_heads: 16, num_key_value_heads: 16, rms_norm_eps: 1.0e-6,
    max_position_embeddings: 4096, rope_theta: 500000, tie_word_embeddings: false}
Olmo 3 7B:
  parameters: 7298011136
  positions: 65536
  config: {model_type: olmo3, vocab_size: 100278, hidden_size: 4096, intermediate_size: 11008,
    num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 32, rms_norm_eps: 1.0e-6,
    max_position_embeddings: 65536, rope_theta: 500000, sliding_window: 4096,
    rope_scaling: {rope_type: yarn, factor: 8.0, attention_factor: 1.2079441541679836,
      beta_fast: 32.0, beta_slow: 1.0, original_max_position_embeddings: 8192}}
Granite 3.1 2B:
  parameters: 2533525504
  positions: 131072
  config: {model_type: granite, vocab_size: 49152, hidden_size: 2048, intermediate_size: 8192,
    num_hidden_layers: 40, num_attention_heads: 32, num_key_value_heads: 8, rope_theta: 5000000.0,
    max_position_embeddings: 131072, rope_scaling: null, attention_dropout: 0.1, rms_norm_eps: 1.0e-5,
    attention_multiplier: 0.015625, embedding_multiplier: 12.0, residual_multiplier: 0.22,
    logits_scaling: 8.0, tie_word_embeddings: true}
Ministral 3 3B's text model:
  parameters: 3429006336
  positions: 262144
  config: &ministral3 {model_type: ministral3, vocab_size: 131072, hidden_size: 3072, head_dim: 128,
    intermediate_size: 9216, num_hidden_layers: 26, num_attention_heads: 32, num_key_value_heads: 8,
    max_position_embeddings: 262144, sliding_window: null, tie_word_embeddings: true,
    rope_parameters: {rope_type: yarn, type: yarn, rope_theta: 1000000.0, factor: 16.0,
      beta_fast: 32.0, beta_slow: 1.0, mscale: 1.0, mscale_all_dim: 1.0, llama_4_scaling_beta: 0.1,
      original_max_position_embeddings: 16384}}
# Of a multimodal model, the parameters are the text model's, and the vision config is left out.
Ministral 3 3B:
  parameters: 3429006336
  positions: 262144
  config: {model_type: mistral3, spatial_merge_size: 2, text_config: *ministral3}
Mistral Small 3.2:
  parameters: 23572403200
  positions: 131072
  config: {model_type: mistral3, image_token_index: 10, spatial_merge_size: 2,
    text_config: {model_type: mistral, vocab_size: 131072, hidden_size: 5120, head_dim: 128,
      intermediate_size: 32768, num_hidden_layers: 40, num_attention_heads: 32, num_key_value_heads: 8,
      max_position_embeddings: 131072, rope_theta: 1000000000.0, sliding_window: null}}
Gemma 3 4B:
  parameters: 3880263168
  positions: 131072
  config: {model_type: gemma3, image_token_index: 262144, mm_tokens_per_image: 256,
    text_config: {model_type: gemma3_text, hidden_size: 2560, intermediate_size: 10240,
      num_hidden_layers: 34, sliding_window: 1024, rope_scaling: {rope_type: linear, factor: 8.0}}}
Mixtral 8x7B:
  parameters: 46702792704
  positions: 32768
  config: {model_type: mixtral, vocab_size: 32000, hidden_size: 4096, intermediate_size: 14336,
    num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 8, num_local_experts: 8,
    num_experts_per_tok: 2, max_position_embeddings: 32768, rope_theta: 1000000.0,
    sliding_window: null, output_router_logits: false, router_aux_loss_coef: 0.02}
Qwen3 30B A3B:
  parameters: 30532122624
  positions: 40960
  config: {model_type: qwen3_moe, vocab_size: 151936, hidden_size: 2048, intermediate_size: 6144,
    num_hidden_layers: 48, num_attention_heads: 32, num_key_value_heads: 4, head_dim: 128,
    num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768, norm_topk_prob: true,
    decoder_sparse_step: 1, mlp_only_layers: [], max_position_embeddings: 40960,
    max_window_layers: 48, rope_theta: 1000000.0, rope_scaling: null, sliding_window: null,
    use_sliding_window: false, output_router_logits: false, router_aux_loss_coef: 0.001}
gpt-oss 20B:
  parameters: 20914757184
  positions: 131072
  config: {model_type: gpt_oss, vocab_size: 201088, hidden_size: 2880, intermediate_size: 2880,
    num_hidden_layers: 24, num_attention_heads: 64, num_key_value_heads: 8, head_dim: 64,
    num_local_experts: 32, num_experts_per_tok: 4, experts_per_token: 4, swiglu_limit: 7.0,
    attention_bias: true, sliding_window: 128, max_position_embeddings: 131072, rope_theta: 150000,
    initial_context_length: 4096, output_router_logits: false, router_aux_loss_coef: 0.9,
    rope_scaling: {rope_type: yarn, factor: 32.0, beta_fast: 32.0, beta_slow: 1.0, truncate: false,
      original_max_position_embeddings: 4096},
    quantization_config: {quant_method: mxfp4}}
Qwen3.5 0.8B:
  parameters: 752393024
  positions: 262144
  config: {model_type: qwen3_5, tie_word_embeddings: true,
    vision_config: {model_type: qwen3_5, depth: 12, hidden_size: 768, num_heads: 12},
    text_config: {model_type: qwen3_5_text, vocab_size: 248320, hidden_size: 1024,
      intermediate_size: 3584, num_hidden_layers: 24, num_attention_heads: 8, num_key_value_heads: 2,
      head_dim: 256, attn_output_gate: true, full_attention_interval: 4, linear_conv_kernel_dim: 4,
      linear_key_head_dim: 128, linear_num_key_heads: 16, linear_num_value_heads: 16,
      linear_value_head_dim: 128, max_position_embeddings: 262144, mlp_only_layers: [],
      mtp_num_hidden_layers: 1, mamba_ssm_dtype: float32, tie_word_embeddings: true,
      rope_parameters: {rope_type: default, rope_theta: 10000000, partial_rotary_factor: 0.25,
        mrope_interleaved: true, mrope_section: [11, 11, 10]}}}
Gemma 4 E2B:
  parameters: 4628569379
  positions: 131072
  config: {model_type: gemma4, tie_word_embeddings: true,
    text_config: {model_type: gemma4_text, vocab_size: 262144, hidden_size: 1536,
      intermediate_size: 6144, num_hidden_layers: 35, num_attention_heads: 8, num_key_value_heads: 1,
      head_dim: 256, global_head_dim: 512, num_global_key_value_heads: null, attention_k_eq_v: false,
      num_kv_shared_layers: 20, use_double_wide_mlp: true, hidden_size_per_layer_input: 256,
      vocab_size_per_layer_input: 262144, enable_moe_block: false, num_experts: null,
      top_k_experts: null, use_bidirectional_attention: null, sliding_window: 512,
      max_position_embeddings: 131072, final_logit_softcapping: 30.0,
      layer_types: [&s sliding_attention, *s, *s, *s, &f full_attention, *s, *s, *s, *s, *f,
        *s, *s, *s, *s, *f, *s, *s, *s, *s, *f, *s, *s, *s, *s, *f, *s, *s, *s, *s, *f,
        *s, *s, *s, *s, *f],
      rope_parameters: &gemma4_rope {sliding_attention: {rope_type: default, rope_theta: 10000.0},
        full_attention: {rope_type: proportional, rope_theta: 1000000.0,
          partial_rotary_factor: 0.25}}}}
Gemma 4 26B-A4B:
  parameters: 25233141790
  positions: 262144
  config: {model_type: gemma4, tie_word_embeddings: true,
    text_config: {model_type: gemma4_text, vocab_size: 262144, hidden_size: 2816,
      intermediate_size: 2112, num_hidden_layers: 30, num_attention_heads: 16,
      num_key_value_heads: 8, head_dim: 256, global_head_dim: 512, num_global_key_value_heads: 2,
      attention_k_eq_v: true, hidden_size_per_layer_input: 0, enable_moe_block: true,
      num_experts: 128, top_k_experts: 8, moe_intermediate_size: 704, sliding_window: 1024,
      max_position_embeddings: 262144, final_logit_softcapping: 30.0, rope_parameters: *gemma4_rope}}
Gemma 4 31B:
  parameters: 30697345340
  positions: 262144
  config: {model_type: gemma4, tie_word_embeddings: true,
    text_config: {model_type: gemma4_text, vocab_size: 262144, hidden_size: 5376,
      intermediate_size: 21504, num_hidden_layers: 60, num_attention_heads: 32,
      num_key_value_heads: 16, head_dim: 256, global_head_dim: 512, num_global_key_value_heads: 4,
      attention_k_eq_v: true, hidden_size_per_layer_input: 0, sliding_window: 1024,
      max_position_embeddings: 262144, final_logit_softcapping: 30.0, rope_parameters: *gemma4_rope}}
