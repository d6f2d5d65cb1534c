"""Every published chat template in the `trl` wheel, against what transformers renders with it."""

import json
import re
from pathlib import Path

import pytest
from chat_helpers import RESULT, TOOLS, call, encode, said, show, tokenizer

from jaxproof.io.errors import InputError

pytestmark = pytest.mark.slow

# What the model must learn is named `learn...`, and what it must not is named `given...`.
ASKED, AGAIN = said("user", "givenAsk"), said("user", "givenAgain")
FIRST, SECOND = said("assistant", "learnFirst"), said("assistant", "learnSecond")
CALL = said("assistant", "", tool_calls=[call("learnOban")])
BOTH = said("assistant", "", tool_calls=[call("learnOban"), call("learnMull", "fedcba321")])
OTHER_RESULT = said("tool", "givenOther", tool_call_id="fedcba321")
WHY, HOW = {"reasoning_content": "learnWhy"}, {"reasoning_content": "learnHow"}
INLINE = said("assistant", "<think>\nlearnWhy\n</think>\n\nlearnFirst")
UNOPENED = said("assistant", "learnWhy\n</think>\n\nlearnFirst")
CONVERSATIONS = {
    "plain": {"messages": [ASKED, FIRST]},
    "turns": {"messages": [ASKED, FIRST, AGAIN, SECOND]},
    "system": {"messages": [said("system", "givenRule"), ASKED, FIRST, AGAIN, SECOND]},
    "reasoning": {"messages": [ASKED, FIRST | WHY, AGAIN, SECOND | HOW]},
    "inline": {"messages": [ASKED, INLINE, AGAIN, SECOND]},
    "empty": {"messages": [ASKED, said("assistant", "<think>\n\n</think>\n\nlearnFirst")]},
    "unopened": {"messages": [ASKED, UNOPENED]},
    "tool": {"messages": [ASKED, CALL, RESULT, FIRST, AGAIN, SECOND], "tools": TOOLS},
    "parallel": {"messages": [ASKED, BOTH, RESULT, OTHER_RESULT, FIRST], "tools": TOOLS},
    "reasoned tool": {
        "messages": [ASKED, CALL | WHY, RESULT, FIRST, AGAIN, SECOND | HOW],
        "tools": TOOLS,
    },
}
MARKER = re.compile(
    r"<\|[^<>\s]+>|<[^<>\s]+\|>|<｜[^<>｜]+｜>|</?(?:s|think|assistant|user|tool_\w+|\w+_of_\w+)>"  # noqa: RUF001
    r"|\[/?[A-Z_]{4,}\]"
)
# The tokens at which each family stops, by the start of the template's name. The longest counts.
STOPS = {
    "": "<|im_end|>",
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "deepseek": "<｜end▁of▁sentence｜>",  # noqa: RUF001
    "diffusion_gemma": "<turn|> <|tool_response>",
    "gemma": "<end_of_turn>",
    "gemma4": "<turn|> <|tool_response>",
    "glm": "<|user|> <|observation|>",
    "gptoss": "<|return|> <|call|>",
    "idefics": "<end_of_utterance>",
    "inkling": "<|content_model_end_sampling|>",
    "laguna": "</assistant>",
    "llama": "<|eot_id|>",
    "llava": "</s>",
    "mistral": "</s>",
    "muse": "<|eot|>",
    "olmo": "</s>",
    "phi": "<|end|>",
    "phi4.": "<|im_end|>",
    "smolvlm": "<end_of_utterance>",
}


def words(value, kind="(?:learn|given)"):
    return sorted(re.findall(kind + "[A-Z][a-z]+", str(value)))


def rendered(reader, messages, tools, **options):
    """By transformers, in each spelling of the messages that the template takes."""
    spellings = (
        lambda m: m,
        lambda m: m | {"content": [{"type": "text", "text": m["content"]}]},
        lambda m: (
            m | {"tool_calls": [as_text(c) for c in m["tool_calls"]]} if "tool_calls" in m else m
        ),
        lambda m: FIRST | WHY if m in (INLINE, UNOPENED) else m,
    )
    for spell in spellings:
        try:
            yield reader._tokenizer.apply_chat_template(
                list(map(spell, messages)), tools=tools, tokenize=False, **options
            )
        except Exception:
            continue


def as_text(each):
    return each | {
        "function": each["function"] | {"arguments": json.dumps(each["function"]["arguments"])}
    }


def check(reader, stops, messages, tools=None):
    """Returns whether the conversation was taken."""
    try:
        examples = encode({"messages": messages, "tools": tools}, reader)
    except InputError:
        needed = {*words([[m["content"], m.get("tool_calls")] for m in messages]), *words(tools)}
        assert not any(needed <= set(words(text)) for text in rendered(reader, messages, tools))
        return False
    taught = [
        (reader.spell(ids[:start]), reader.spell(ids[start:end]))
        for ids, spans in examples
        for start, end in spans
    ]
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    assert len(taught) == len(replies)
    for index in replies:
        [(context, reply)] = [e for e in taught if words(e[1]) == words(messages[index])]
        assert reply.endswith(stops)
        assert reply.count("</think>") <= 1
        assert "</think>" in reply or not context.rstrip().endswith("<think>")
        modes = [{}, {"enable_thinking": True, "thinking": True}][
            : 1 + ("learnWhy" in str(messages))
        ]
        assert any(
            context in rendered(reader, messages[:index], tools, add_generation_prompt=True, **mode)
            for mode in modes
        )
    last_context = max(
        (context for context, _ in taught), key=lambda text: len(words(text, "given"))
    )
    assert set(words(last_context, "given")) == set(words([messages, tools], "given"))
    return True


@pytest.fixture
def paths(oracle):
    site = Path(oracle.environment.python).parents[1]
    found = sorted(site.glob("lib/*/site-packages/trl/chat_templates/*.jinja"))
    return [path for path in found if not path.stem.endswith("_training")]  # Edited by trl.


def reader_of(path):
    source = path.read_text().replace("strftime_now(", "(")  # Its date would be today's.
    return tokenizer(source, sorted(set(MARKER.findall(source))))


def test_each_reply_is_taught_once_in_its_context_unless_the_template_cannot_write_it(paths):
    assert len(paths) >= 76
    refused = {name: [] for name in CONVERSATIONS}
    for path in paths:
        reader = reader_of(path)
        stops = tuple(STOPS[max(filter(path.name.startswith, STOPS), key=len)].split())
        for name, record in CONVERSATIONS.items():
            try:
                if not check(reader, stops, **record):
                    refused[name].append(path.stem)
            except (AssertionError, ValueError) as error:
                error.add_note(f"{path.name}, {name}")
                raise
    assert not any(refused[name] for name in ("plain", "turns", "reasoning", "inline"))
    assert not refused["empty"] + refused["unopened"]
    assert refused["reasoned tool"] == refused["tool"]


@pytest.mark.parametrize(
    ("family", "switch", "ending"),
    [
        (
            "gemma4",
            "<|think|>",
            "model\n«<|channel>thought\nlearnWhy\n<channel|>learnFirst<turn|>»",
        ),
        ("qwen3_5", "<think>\n«", "<think>\n«learnWhy\n</think>\n\nlearnFirst<|im_end|>»"),
    ],
)
def test_reasoning_is_trained_with_thinking_on_however_it_was_saved(paths, family, switch, ending):
    generated = said("assistant", "<|channel>thought\nlearnWhy\n<channel|>learnFirst")
    readers = [reader_of(path) for path in paths if path.stem.startswith(family)]
    assert len(readers) >= 2
    for reader in readers:
        for reply in (FIRST | WHY, INLINE, generated):
            [text] = show({"messages": [ASKED, reply]}, reader)
            assert switch in text
            assert text.rstrip().endswith(ending)
        assert "<|think|>" not in show(CONVERSATIONS["plain"], reader)[0]
        off = {"messages": [ASKED, FIRST | WHY], "template_kwargs": {"enable_thinking": False}}
        with pytest.raises(InputError, match="turns thinking off"):
            encode(off, reader)


def test_gemma_4_names_the_right_tool_in_results_that_have_no_ids(paths):
    calls = [{"function": {"name": name, "arguments": {}}} for name in ("tide", "wind")]
    results = [said("tool", "high"), said("tool", "calm")]
    messages = [ASKED, said("assistant", "", tool_calls=calls), *results, FIRST]
    [reader] = [reader_of(path) for path in paths if path.stem == "gemma4"]
    [text] = show({"messages": messages, "tools": TOOLS}, reader)
    assert re.findall(r"response:(\w+)", text) == ["tide", "wind"]
