"""Hypothesis strategies for tiny models. The oracle draws from them too, so they need no JAX."""

from collections.abc import Iterator, Mapping
from typing import Any

import hypothesis
from hypothesis import strategies as st

Settings = dict[str, Any]

POSITIONS = 24
"""The sequence length of a reference case."""


def _one_of(*values: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from(values)


dtypes = _one_of("float32", "bfloat16", "float16")

_common = {
    "vocab_size": _one_of(32, 37),
    "tie_word_embeddings": st.booleans(),
}
_activations = _one_of(
    "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "relu", "silu", "swish"
)
_epsilons = _one_of(1e-5, 1e-2)  # The larger one is large enough to be seen in the logits.

_gpt2 = st.fixed_dictionaries(
    {
        **_common,
        "n_positions": st.just(POSITIONS),
        "n_embd": _one_of(16, 18, 24),  # 18 doesn't divide among 4 devices.
        "n_head": _one_of(1, 2),
        "n_layer": _one_of(2, 3),
        "n_inner": _one_of(None, 20),
        "activation_function": _activations,
        "layer_norm_epsilon": _epsilons,
        "scale_attn_weights": st.booleans(),
        "scale_attn_by_inverse_layer_idx": st.booleans(),
        "reorder_and_upcast_attn": st.booleans(),
    }
)

# Within POSITIONS, these leave a head with frequencies in each of llama3's three bands.
_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 2.5,
    "original_max_position_embeddings": 20,
}
_llama = st.fixed_dictionaries(
    {
        **_common,
        "max_position_embeddings": st.just(POSITIONS),
        "hidden_size": _one_of(16, 24),
        "intermediate_size": _one_of(20, 32),
        "num_hidden_layers": _one_of(1, 2, 3),
        "num_attention_heads": st.just(4),
        "num_key_value_heads": _one_of(1, 2, 4),
        "head_dim": _one_of(None, 8),
        "hidden_act": _activations,
        "rms_norm_eps": _epsilons,
        "attention_bias": st.booleans(),
        "mlp_bias": st.booleans(),
        "rope_theta": _one_of(8.0, 12.0),
        "rope_scaling": _one_of(None, {"rope_type": "linear", "factor": 2.0}, _LLAMA3),
    }
)


def _longrope(pairs: int) -> Settings:
    return {
        "type": "longrope",
        "short_factor": [1.0 + pair / 4 for pair in range(pairs)],
        "long_factor": [2.0 + pair for pair in range(pairs)],
    }


def _rope_scalings(pairs: int) -> st.SearchStrategy[Settings | None]:
    """RoPE scalings for `pairs` rotary frequencies, with an original context under POSITIONS."""
    original = {"original_max_position_embeddings": 12}
    return _one_of(
        None,
        {"rope_type": "linear", "factor": 2.0},
        {"rope_type": "dynamic", "factor": 3.0},
        _LLAMA3 | original,
        {"rope_type": "yarn", "factor": 4.0, "beta_fast": 1.5, "beta_slow": 0.5, **original},
        {"rope_type": "longrope", "factor": 2.0, **_longrope(pairs), **original},
    )


_rotary = {
    **_common,
    # Shorter than POSITIONS, so that dynamic scaling takes effect.
    "max_position_embeddings": st.just(16),
    "hidden_size": st.just(16),
    "intermediate_size": st.just(12),
    "num_hidden_layers": st.just(2),
    "num_attention_heads": st.just(2),
}
_gqa = {
    **_rotary,
    "num_key_value_heads": _one_of(1, 2),
    "head_dim": st.just(12),  # Not hidden_size / heads, which a loader might assume.
    "rms_norm_eps": _epsilons,
    "rope_theta": _one_of(8.0, 50.0),
    "rope_scaling": _rope_scalings(6),
}
_windows = _one_of(3, 7)  # Sliding windows, well inside the sequence.
_layer_types = _one_of(None, ["sliding_attention"] * 2, ["full_attention", "sliding_attention"])

_gpt_neox = {
    **_rotary,
    "hidden_act": _activations,
    "layer_norm_eps": _epsilons,
    "attention_bias": st.booleans(),
    "use_parallel_residual": st.booleans(),
    "rotary_pct": st.just(0.75),
    "rotary_emb_base": _one_of(8, 50),
    "rope_scaling": _rope_scalings(3),
}
_mistral = {**_gqa, "hidden_act": _activations, "sliding_window": st.none() | _windows}
_qwen2 = {
    **_gqa,
    "hidden_act": _activations,
    "use_sliding_window": st.booleans(),
    "sliding_window": _windows,
    "max_window_layers": _one_of(0, 1),
}
_qwen3 = {**_qwen2, "attention_bias": st.booleans()}
_gemma = {**_gqa, "hidden_act": _activations, "attention_bias": st.booleans()}
_gemma2 = {
    **_gqa,
    "hidden_activation": _activations,
    "attention_bias": st.booleans(),
    "query_pre_attn_scalar": _one_of(5, 12),
    "sliding_window": _windows,
    "layer_types": _layer_types,
    "attn_logit_softcapping": _one_of(1.5, 50.0),
    "final_logit_softcapping": _one_of(None, 2.0),
}
_gemma3 = {
    **_gemma2,
    "sliding_window_pattern": st.just(2),
    "rope_local_base_freq": _one_of(4.0, 20.0),
}
_phi = {
    **_rotary,
    "num_key_value_heads": _one_of(1, 2),
    "hidden_act": _activations,
    "layer_norm_eps": _epsilons,
    "qk_layernorm": st.booleans(),
    "partial_rotary_factor": st.just(0.75),
    "rope_theta": _one_of(8.0, 50.0),
    "rope_scaling": _rope_scalings(3),
}
_phi3 = {
    **_rotary,
    "max_position_embeddings": st.just(64),
    # One on each side of the length at which LongRoPE switches to its long factors.
    "original_max_position_embeddings": _one_of(POSITIONS - 1, POSITIONS),
    "num_key_value_heads": _one_of(1, 2),
    "hidden_act": _activations,
    "rms_norm_eps": _epsilons,
    "sliding_window": st.none() | _windows,
    "partial_rotary_factor": st.just(0.75),
    "rope_theta": _one_of(8.0, 50.0),
    "rope_scaling": _one_of(None, _longrope(3)),
}
_biases = {"attention_bias": st.booleans(), "mlp_bias": st.booleans()}
_smollm3 = {
    **_gqa,
    **_biases,
    "no_rope_layers": _one_of(None, [0, 1]),
    "no_rope_layer_interval": st.just(2),
    "use_sliding_window": st.booleans(),
    "sliding_window": _windows,
}
_olmo2 = {
    **_gqa,
    "attention_bias": st.booleans(),
    "rope_scaling": _one_of(None, {"type": "dynamic", "factor": 3.0}),
}
_olmo3 = {
    **_gqa,
    "attention_bias": st.booleans(),
    "rope_theta": st.just(500_000.0),
    "sliding_window": _windows,
    "layer_types": _one_of(
        ["sliding_attention", "full_attention"], ["full_attention", "sliding_attention"]
    ),
}
_granite = {
    **_gqa,
    **_biases,
    "embedding_multiplier": _one_of(3.0, 12.0),
    "attention_multiplier": _one_of(0.125, 0.5),
    "residual_multiplier": _one_of(0.22, 1.5),
    "logits_scaling": _one_of(0.7, 6.0),
}
_QUERY_SCALING = {"llama_4_scaling_beta": 0.5, "original_max_position_embeddings": 7}
_ministral3 = {
    **_gqa,
    "sliding_window": st.none() | _windows,
    "rope_scaling": _one_of(
        {"rope_type": "default", **_QUERY_SCALING},
        {"rope_type": "yarn", "factor": 4.0, "beta_fast": 1.5, "beta_slow": 0.5, **_QUERY_SCALING},
    ),
}
_experts = {
    **_gqa,
    "num_experts_per_tok": _one_of(2, 3),
    "output_router_logits": st.just(True),
    "router_aux_loss_coef": st.just(0.5),  # Large enough to be seen in the gradients.
}
_mixtral = {**_experts, **_mistral, "num_local_experts": _one_of(4, 5)}
_qwen3_moe = {
    **_experts,
    "num_experts": st.just(4),
    "moe_intermediate_size": st.just(8),
    "norm_topk_prob": st.booleans(),
    "decoder_sparse_step": _one_of(1, 2),
    "attention_bias": st.booleans(),
    "use_sliding_window": st.booleans(),
    "sliding_window": _windows,
}
_gpt_oss = {
    **_experts,
    "rope_scaling": _rope_scalings(6).map(lambda scaling: scaling or {"rope_type": "default"}),
    "num_local_experts": st.just(4),
    "sliding_window": _windows,
    "layer_types": _layer_types,
}
_qwen3_5 = {
    **_gqa,
    "num_hidden_layers": st.just(4),
    # With less, the norm of a small head's near-zero output magnifies torch's own rounding.
    "rms_norm_eps": st.just(1e-2),
    "full_attention_interval": _one_of(2, 3),  # A cycle of both kinds of layer, and none.
    "attention_bias": st.booleans(),
    "partial_rotary_factor": st.just(0.5),
    "rope_scaling": _one_of(None, {"rope_type": "linear", "factor": 2.0}),
    "linear_num_key_heads": _one_of(1, 2),
    "linear_num_value_heads": _one_of(2, 4),
    "linear_key_head_dim": st.just(6),
    "linear_value_head_dim": st.just(4),
    "linear_conv_kernel_dim": _one_of(2, 4),
}
_gemma4 = {
    **_rotary,
    "num_hidden_layers": st.just(4),
    "layer_types": st.just(["sliding_attention", "full_attention"] * 2),
    "sliding_window": _windows,
    "num_key_value_heads": st.just(2),
    "num_global_key_value_heads": st.just(1),
    "head_dim": st.just(6),
    "global_head_dim": st.just(12),
    "rms_norm_eps": st.just(0.5),  # Likewise, with its many norms and unscaled scores.
    "rope_parameters": st.just(
        {
            "sliding_attention": {"rope_type": "default", "rope_theta": 8.0},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": 50.0,
                "partial_rotary_factor": 0.5,
            },
        }
    ),
    "final_logit_softcapping": _one_of(None, 2.0),
    "attention_k_eq_v": st.booleans(),
    "vocab_size_per_layer_input": st.just(37),
    "use_double_wide_mlp": st.booleans(),
    # These are all on, so that one case's gradients cover them.
    "hidden_size_per_layer_input": st.just(4),
    "num_kv_shared_layers": st.just(2),
    "enable_moe_block": st.just(True),
    "num_experts": st.just(4),
    "top_k_experts": st.just(2),
    "moe_intermediate_size": st.just(8),
}

TRAINED: dict[str, st.SearchStrategy[Settings]] = {"gpt2": _gpt2, "llama": _llama}
"""The families that the proofs of training draw. The training loop treats every family alike."""

FAMILIES: dict[str, st.SearchStrategy[Settings]] = TRAINED | {
    "gpt_neox": st.fixed_dictionaries(_gpt_neox),
    "mistral": st.fixed_dictionaries(_mistral),
    "qwen2": st.fixed_dictionaries(_qwen2),
    "qwen3": st.fixed_dictionaries(_qwen3),
    "gemma": st.fixed_dictionaries(_gemma),
    "gemma2": st.fixed_dictionaries(_gemma2),
    "gemma3_text": st.fixed_dictionaries(_gemma3),
    "phi": st.fixed_dictionaries(_phi),
    "phi3": st.fixed_dictionaries(_phi3),
    "smollm3": st.fixed_dictionaries(_smollm3),
    "olmo2": st.fixed_dictionaries(_olmo2),
    "olmo3": st.fixed_dictionaries(_olmo3),
    "granite": st.fixed_dictionaries(_granite),
    "ministral3": st.fixed_dictionaries(_ministral3),
    "mixtral": st.fixed_dictionaries(_mixtral),
    "qwen3_moe": st.fixed_dictionaries(_qwen3_moe),
    "gpt_oss": st.fixed_dictionaries(_gpt_oss),
    "qwen3_5_text": st.fixed_dictionaries(_qwen3_5),
    "gemma4_text": st.fixed_dictionaries(_gemma4),
}
"""For each `model_type`, the other settings of a config.json."""

configs: st.SearchStrategy[Settings] = st.one_of(
    [st.builds(dict, settings, model_type=st.just(family)) for family, settings in FAMILIES.items()]
)


def varied(strategy: st.SearchStrategy[Settings], count: int, seed: int = 0) -> list[Settings]:
    """`count` draws that between them hold as many different values as can be found.

    For examples that each cost a compilation. Asked for so few, Hypothesis would offer its
    simplest, with every switch off.
    """
    pool: list[Settings] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(max_examples=100, database=None, deadline=None, derandomize=False)
    @hypothesis.given(strategy)
    def draw(example: Settings) -> None:
        pool.append(example)

    draw()
    pool.reverse()  # Ties go to the later draws.
    chosen: list[Settings] = []
    seen: set[str] = set()
    for _ in range(count):  # A greedy set cover.
        best = max(pool, key=lambda example: len(set(_features(example)) - seen))
        pool.remove(best)
        chosen.append(best)
        seen.update(_features(best))
    return chosen


def _features(example: Mapping[str, Any]) -> Iterator[str]:
    for key, value in example.items():
        if isinstance(value, Mapping):
            yield from (f"{key}.{feature}" for feature in _features(value))
        else:
            yield f"{key}={value}"
