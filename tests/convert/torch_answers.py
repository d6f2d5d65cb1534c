"""Runs in the oracle, on a folder of cases, and records what transformers makes of each.

A case whose model is only a config.json gets random weights. Its config stays as it was written.
The cases that are named after the folder are run in float64 too.
"""

import sys
from pathlib import Path

import torch
import transformers
from transformers import AutoConfig

from jaxproof.proofs.cases import Case
from jaxproof.proofs.oracle.corpus import load, randomized

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.manual_seed(0)
torch.set_grad_enabled(False)
for case in Case.all_in(Path(sys.argv[1])):
    if not (case.model / "model.safetensors").exists():
        written = (case.model / "config.json").read_text()
        randomized(AutoConfig.from_pretrained(case.model)).save_pretrained(case.model)
        (case.model / "config.json").write_text(written)
    answers = case.answers()
    model, tokens = load(case.model)[0], torch.tensor(answers["tokens"]).long()
    answers["logits"] = model(tokens).logits.numpy()
    if case.name in sys.argv[2:]:
        model.set_attn_implementation("sdpa")  # The eager softmax is float32 whatever the model is.
        answers["float64_logits"] = model.double()(tokens).logits.numpy()
    if "prompt" in answers:
        prompt = torch.tensor(answers["prompt"]).long()
        # Loaded again, because dynamic scaling remembers the longest sequence that it has seen.
        output = load(case.model)[0].generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_length=answers["tokens"].shape[1],
            eos_token_id=-1,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        answers["generated"] = output.sequences.int().numpy()
        answers["generated_logits"] = torch.stack(output.logits, dim=1).numpy()
    case.write_answers(answers)
