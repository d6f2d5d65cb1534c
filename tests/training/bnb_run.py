"""QLoRA in transformers, PEFT and bitsandbytes. It runs in the oracle's environment.

For each case it quantizes `base` in the case's folder, saves that as `4bit`, puts `adapter` on it,
and writes `answers.safetensors`.
"""

import json
import sys
from pathlib import Path

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": "float32"}


def load(folder, **options):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)


def with_quantized_experts(folder):
    """transformers 5 leaves experts in floats, so this writes what version 4 does with them."""
    config = json.loads((folder / "base/config.json").read_text())
    stored, rounded = load_file(folder / "base/model.safetensors"), {}
    for name, matrix in list(stored.items()):
        if ".experts." in name or "_proj" in name:
            stored[name], state = quantize_4bit(matrix, quant_type="nf4")
            stored |= {f"{name}.{key}": part for key, part in state.as_dict(packed=True).items()}
            matrix = dequantize_4bit(stored[name], state)
        rounded[name] = matrix
    version_4 = {"quantization_config": NF4, "transformers_version": "4.57.0"}
    for name, tensors, own in (("4bit", stored, version_4), ("rounded", rounded, {})):
        (folder / name).mkdir()
        save_file(tensors, folder / name / "model.safetensors")
        (folder / name / "config.json").write_text(json.dumps(config | own))
    return load(folder / "rounded")


def answer(folder, tokens, saved):
    if folder.name == "mixtral":
        model = with_quantized_experts(folder)
    else:
        model = load(folder / "base", quantization_config=BitsAndBytesConfig(**NF4, **saved))
        model.save_pretrained(folder / "4bit")
    model = PeftModel.from_pretrained(model, folder / "adapter", is_trainable=True).eval()
    for module in model.modules():  # That kernel is for inference, and computes in bfloat16.
        module.support_avx512bf16_for_cpu = False
    output = model(tokens, labels=tokens)
    output.loss.backward()
    answers = {"logits": output.logits.detach(), "loss": output.loss.detach()}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            answers[name.replace(".default", "")] = weight.grad
    save_file(answers, folder / "answers.safetensors")


def quantize_each(folder):
    answers = {}
    for name, matrix in load_file(folder / "matrices.safetensors").items():
        codes, state = quantize_4bit(matrix, quant_type="nf4")
        answers |= {f"{name}.codes": codes.flatten(), f"{name}.scales": state.absmax}
    save_file(answers, folder / "quantized.safetensors")


root = Path(sys.argv[1])
tasks = json.loads((root / "tasks.json").read_text())
quantize_each(root)
for case, settings in tasks["cases"].items():
    answer(root / case, torch.tensor(tasks["tokens"]), settings)
