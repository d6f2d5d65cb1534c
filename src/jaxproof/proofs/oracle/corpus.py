"""Draws tiny models, saves them as transformers does, and records what torch makes of them."""

import copy
from pathlib import Path
from typing import Any

import torch
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from jaxproof.proofs import strategies
from jaxproof.proofs.cases import GRADIENT_PREFIX, Case

_SEQUENCES = 3
_IGNORED = -100  # The label that transformers leaves out of the loss.
# A case with gradients costs a cell five times as much. Between them, these families have every
# kind of weight and block.
_WITH_GRADIENTS = {
    "gpt2": 3,
    "llama": 3,
    "gpt_neox": 1,
    "qwen3": 1,
    "gemma2": 1,
    "phi": 1,
    "phi3": 1,
    "olmo3": 1,
    "granite": 1,
    "qwen3_moe": 1,
    "gpt_oss": 1,
    "qwen3_5_text": 1,
    "gemma4_text": 1,
}
# Most settings are common to many families, so between them two cases of each draw every one.
_PER_OTHER_FAMILY = 2


def write_corpus(folder: Path, per_family: int, seed: int) -> None:
    """The trained families get `per_family` cases each, and the others fewer."""
    torch.manual_seed(seed)
    for family, settings in strategies.FAMILIES.items():
        recipes = st.fixed_dictionaries(
            {"settings": settings, "dtype": strategies.dtypes, "sharded": st.booleans()}
        )
        count = per_family if family in strategies.TRAINED else min(per_family, _PER_OTHER_FAMILY)
        for number, recipe in enumerate(strategies.varied(recipes, count, seed)):
            case = Case(folder / f"{family}-{number}")
            model = _random_model(family, recipe["settings"]).to(getattr(torch, recipe["dtype"]))
            model.save_pretrained(case.model, max_shard_size="8KB" if recipe["sharded"] else "1GB")
            # Loaded again, so that the answers are those of the files, with their rounding.
            saved, _ = load(case.model)
            with_gradients = number < _WITH_GRADIENTS.get(family, 0)
            case.write_answers(_loss_and_gradients(saved) if with_gradients else _logits(saved))


def load(folder: Path) -> tuple[Any, dict[str, Any]]:
    """A float32 model without dropout, and transformers' loading info (such as missing keys)."""
    model, loading_info = _auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    return model.eval(), loading_info


def _auto_class(config: Any) -> Any:
    is_multimodal = hasattr(config, "vision_config")
    return AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM


def _random_model(family: str, settings: dict[str, Any]) -> Any:
    # torch would keep a padding token's embedding from learning, and we don't.
    ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    return randomized(AutoConfig.for_model(family, **copy.deepcopy(settings), **ids))


def randomized(config: Any) -> Any:
    """A model in which every parameter matters to the output."""
    model = _auto_class(config).from_config(config)
    # transformers starts with zero biases, unit norms and near-uniform attention, under which most
    # mistakes would change nothing.
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_scale = parameter.ndim == 1 and name.endswith("weight")
            parameter.normal_(parameter.mean().item() if is_scale else 0.0, 0.25)  # Gemma's are 0.
            if name.endswith("gate_up_proj_bias"):  # Some beyond 7, where gpt-oss clamps.
                parameter[:, ::5] *= 30
        for buffer in _stored_buffers(model).values():
            buffer.uniform_(0.5, 1.5)
    return model


def _stored_buffers(model: Any) -> dict[str, Any]:
    stored = model.state_dict()
    return {name: buffer for name, buffer in model.named_buffers() if name in stored}


def _logits(model: Any) -> dict[str, Any]:
    tokens = torch.randint(model.config.vocab_size, (1, strategies.POSITIONS))
    with torch.no_grad():
        return {"tokens": tokens.int().numpy(), "logits": model(input_ids=tokens).logits.numpy()}


def _loss_and_gradients(model: Any) -> dict[str, Any]:
    tokens = torch.randint(model.config.vocab_size, (_SEQUENCES, strategies.POSITIONS))
    # Both ends of the vocabulary, where an embedding that is off by one would show.
    tokens[0, 1] = 0
    tokens[0, 2] = model.config.vocab_size - 1
    supervised = torch.ones_like(tokens, dtype=torch.bool)
    supervised[:, 0] = False
    supervised[-1, strategies.POSITIONS // 3 :] = False  # So that micro-batches differ in weight.

    # What follows a row's last supervised token is padding, which a balancing loss leaves out.
    is_real = supervised | (torch.arange(strategies.POSITIONS) == 0)
    labels = tokens.masked_fill(~supervised, _IGNORED)
    output = model(input_ids=tokens, attention_mask=is_real.long(), labels=labels)
    output.loss.backward()
    answers = {
        "tokens": tokens.int(),
        "supervised": supervised,
        "logits": model(input_ids=tokens).logits,
        "loss": output.loss,
    }
    answers |= {GRADIENT_PREFIX + name: value for name, value in _gradients(model).items()}
    return {name: value.detach().numpy() for name, value in answers.items()}


def _gradients(model: Any) -> dict[str, Any]:
    """Under the names and in the layouts of the model's files, which may not be those in memory."""
    # transformers 4 lacks this module, and there the oracle only loads models.
    from transformers.core_model_loading import revert_weight_conversion

    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    gradients |= {name: torch.zeros_like(each) for name, each in _stored_buffers(model).items()}
    return dict(revert_weight_conversion(model, gradients))
