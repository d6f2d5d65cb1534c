"""transformers chooses a tokenizer's class by the model's type, and the class changes the ids."""

import json
from pathlib import Path

import pytest
import transformers
from tokenizers import pre_tokenizers

from jaxproof.data.documents import Document
from jaxproof.data.tokenizers import PretrainedTokenizer

pytestmark = pytest.mark.skipif(
    not hasattr(transformers, "Qwen3_5Tokenizer"), reason="transformers 4 lacks these models"
)

# Qwen 3.5 keeps a vowel sign in its word, where Qwen 2 splits it off.
TEXTS = ["कि कि", " a  b\n\n12", "e\u0301 🙂", "a<turn|>b"]


def qwen(kind):
    [(word, _)] = pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str("कि")
    # Each of the two characters is three bytes, and they share the first two.
    merges = [(word[0], word[1]), (word[:2], word[2]), (word[:2], word[5]), (word[:3], word[3:])]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    return kind({token: index for index, token in enumerate(tokens)}, merges)


def gemma():
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", "a", "b", "▁b"]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    return transformers.GemmaTokenizer(
        vocab={token: index for index, token in enumerate(tokens)},
        merges=[("▁", "b")],
        add_bos_token=True,
        extra_special_tokens={"eot_token": "<turn|>"},
    )


def ours_and_theirs(saved, model_type):
    folder = Path(model_type)
    saved.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    documents = [Document(folder, 1, text) for text in TEXTS]
    ours = PretrainedTokenizer(files, add_eos=False).encode(documents)
    return ours, transformers.AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]


def test_qwen_3_5_gets_its_own_class_though_its_files_name_qwen_2_s():
    saved = qwen(transformers.Qwen2Tokenizer)
    ours, theirs = ours_and_theirs(saved, "qwen3_5")
    assert ours == theirs == qwen(transformers.Qwen3_5Tokenizer)(TEXTS)["input_ids"]
    assert ours != saved(TEXTS)["input_ids"]


@pytest.mark.parametrize("model_type", ["gemma4", "gemma4_text"])
def test_gemma_4_gets_one_bos_and_keeps_its_markers_whole(model_type):
    saved = gemma()
    ours, theirs = ours_and_theirs(saved, model_type)
    assert ours == theirs
    assert saved.convert_ids_to_tokens(ours[-1]) == ["<bos>", "a", "<turn|>", "b"]
