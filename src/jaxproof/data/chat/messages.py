"""Normalizes one message to the form that chat templates take.

That is `role`, `content` as a string, and perhaps `reasoning_content` and OpenAI-style
`tool_calls`. The input may be in the conventions of OpenAI, Anthropic, ShareGPT, Axolotl or
LLaMA-Factory. Bad input raises ValueError, to which the caller adds the file and line.
"""

import json
import re
import reprlib
from collections.abc import Set
from typing import Any

from jaxproof.data.values import (
    as_list,
    as_number,
    as_text,
    how_to_ignore,
    is_blank,
    normalize_name,
    parse_json_cell,
)

Message = dict[str, Any]

# Each role, and the names that datasets give it.
_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot", "function_call"),
    "tool": ("tool", "function", "observation", "function_response", "ipython"),
}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names}
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
WEIGHTS = ("weight", "loss_weight")
MEDIA = ("image", "images", "video", "videos", "audio", "audios")

_PLAIN_ROLES = tuple(_ROLES)
_ROLE_KEYS = ("role", "from")
_CONTENT_KEYS = ("content", "value", "text", "refusal")
_CALL_KEYS = ("tool_calls", "function_call")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
# How other trainers mark a message as in or out of the loss.
_TRAIN_KEYS = ("train", "training", "trainable", "learn", "loss", "loss_mask")
_MASK_KEYS = frozenset(
    (*WEIGHTS, *_TRAIN_KEYS, "masked", "mask", "train_detail", "training_detail")
)
_ESSENTIAL_KEYS = frozenset((*_ROLE_KEYS, *_CONTENT_KEYS))
_KNOWN_KEYS = (
    _ESSENTIAL_KEYS | _MASK_KEYS | {*_CALL_KEYS, *REASONING_KEYS, *MEDIA, "name", "tool_call_id"}
)
_ALL_OR_NOTHING = "and the loss covers all of a reply or none of it."
_THINK_BLOCK = re.compile(r"\s*<think>(.*?)</think>\s*", re.DOTALL)
_LIST_OF_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["'].*\]\s*\Z""", re.DOTALL)
_NAMED_ROLE = re.compile(rf"""["'](role|from)["']\s*:\s*["']({"|".join(_ROLE_OF)})["']""", re.I)


def parse_message(turn: Any, ignored: Set[str] = frozenset()) -> tuple[Message, bool]:
    """The normalized message, and whether its flags mask it out of the loss.

    Unknown keys are passed on to the template, except the `ignored` ones.
    """
    if not isinstance(turn, dict):
        raise ValueError(f"a message should have a role and content, got {reprlib.repr(turn)}.")
    if len(turn) == 2:  # A fast path: nearly every message has one of these two forms.
        if turn.get("role") in _PLAIN_ROLES and type(turn.get("content")) is str:
            return turn, False
        if turn.get("from") in ("human", "gpt") and type(turn.get("value")) is str:
            return {"role": _ROLE_OF[turn["from"]], "content": turn["value"]}, False

    keys = {}
    has_content = False
    for key, value in turn.items():
        name = normalize_name(key)
        has_content = has_content or name in _CONTENT_KEYS
        if not is_blank(value) and (name in _ESSENTIAL_KEYS or name not in ignored):
            keys[name if name in _KNOWN_KEYS else key] = value
    # The two need not agree: beside a role, `from` may be a person's name.
    speaker = _pop_synonyms(keys, _ROLE_KEYS, ignored=set(_ROLE_KEYS))
    speaker_name = normalize_name(str(speaker))
    role = _ROLE_OF.get(speaker_name)
    if role is None:
        raise ValueError(
            f"a message has the role {reprlib.repr(speaker)}. Use one of {', '.join(_ROLES)}."
        )
    content = _pop_synonyms(keys, _CONTENT_KEYS, ignored)
    if not has_content and keys.keys().isdisjoint(_CALL_KEYS):
        raise ValueError(f"a message has no content or value, only {reprlib.repr(list(turn))}.")
    if role == "tool":
        content = _tool_result(turn.get("content") if content is None else content)
    elif role == "assistant" and (keys.get("channel") == "analysis" or _is_harmony_call(keys)):
        raise ValueError(
            f"a reply on Harmony's {keys['channel']!r} channel would be read as an answer. Save "
            "reasoning as the next reply's 'thinking', and a call as 'tool_calls'."
        )
    if speaker_name == "function_call" and keys.keys().isdisjoint(_CALL_KEYS):
        keys |= _parse_function_call_turn(content)
        content = keys.pop("content")
    if not keys and not isinstance(content, list):
        return {"role": role, "content": as_text(content)}, False
    return _assemble_message(role, content, keys, ignored)


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(_ROLE_KEYS)


def holds_messages(value: Any) -> bool:
    """Whether a prompt or a completion is messages rather than text."""
    if isinstance(value, str):
        # Not parsed here, so that a cell with broken JSON is an error rather than text.
        return bool(_LIST_OF_OBJECTS.match(value) and _NAMED_ROLE.search(value))
    return isinstance(value, list) or is_message(value)


def as_messages(value: Any) -> list[Any]:
    """One message, a list of them, or a cell that spells such a list."""
    return [value] if isinstance(value, dict) else as_list(value, "a cell of messages")


def parse_tools(tools: Any) -> list[Any]:
    """Tool definitions, each as {"type": "function", "function": {...}}."""
    return [_parse_tool(parse_json_cell(tool)) for tool in as_list(tools, "tools")]


def parse_tool_calls(value: Any) -> list[dict[str, Any]]:
    """One call or a list of parallel calls, each as {"type": "function", "function": {...}}."""
    value = parse_json_cell(value)
    listed = [value] if isinstance(value, dict) else as_list(value, "tool calls")
    return [_parse_call(parse_json_cell(each)) for each in listed]


def explain_multimodal(finding: str) -> str:
    return f"{finding}, so this is multimodal data. Only text can be trained on."


def explain_bad_weight(name: str, value: Any) -> str:
    return (
        f"{name} {reprlib.repr(value)}, but only 0 or false (masked) and 1 or true are "
        f"supported. {how_to_ignore(name)}"
    )


def _parse_function_call_turn(value: Any) -> dict[str, Any]:
    """The message in ShareGPT's `function_call` turn, as LLaMA-Factory writes it.

    That is JSON, perhaps after <think> tags, and perhaps in <tool_call> tags after some words.
    """
    message: dict[str, Any] = {"content": ""}
    if isinstance(value, str) and (thought := _THINK_BLOCK.match(value)):
        message["reasoning_content"], value = thought[1].strip(), value[thought.end() :]
    written = [value]
    if isinstance(parse_json_cell(value), str) and "<tool_call>" in value:
        texts, *tagged = value.split("<tool_call>")
        message["content"] = texts.strip()
        written = [each.rstrip().removesuffix("</tool_call>") for each in tagged]
    if not all(isinstance(parse_json_cell(each), dict | list) for each in written):
        raise ValueError(
            "a function_call turn should be JSON with a name and arguments, "
            f"got {reprlib.repr(value)}."
        )
    return message | {"tool_calls": [call for each in written for call in parse_tool_calls(each)]}


def _parse_tool(tool: Any) -> Any:
    if not isinstance(tool, dict):
        raise ValueError(f"each tool should be an object, got {reprlib.repr(tool)}.")
    if isinstance(tool.get("function"), dict):
        return tool | {"function": _with_parameters(tool["function"])}
    if "name" not in tool or tool.get("type", "function") != "function":
        return tool  # A built-in tool, which only the template can know.
    function = {key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": _with_parameters(function)}


def _with_parameters(function: dict[str, Any]) -> dict[str, Any]:
    """Axolotl has the schema saved as JSON text, and Anthropic calls it `input_schema`."""
    return dict(
        ("parameters", parse_json_cell(value))
        if key in ("parameters", "input_schema")
        else (key, value)
        for key, value in function.items()
    )


def _parse_call(call: Any) -> dict[str, Any]:
    if not isinstance(call, dict):
        raise ValueError(f"each tool call should be an object, got {reprlib.repr(call)}.")
    is_wrapped = isinstance(call.get("function"), dict)
    function = call["function"] if is_wrapped else call
    if not function.get("name"):
        raise ValueError(f"a tool call has no name: {reprlib.repr(call)}.")
    spelling = next((key for key in _ARGUMENT_KEYS if key in function), None)
    if spelling is None and (others := function.keys() - {"name", "id", "type"}):
        raise ValueError(f"a tool call has no arguments, only {reprlib.repr(sorted(others))}.")
    if is_wrapped and spelling in ("arguments", None):
        return call
    plain = {"name": function["name"], "arguments": function[spelling] if spelling else {}}
    rest = {key: value for key, value in call.items() if key not in ("name", "type", spelling)}
    return rest | {"type": "function", "function": plain}


def _is_harmony_call(keys: Message) -> bool:
    return keys.get("channel") == "commentary" and keys.get("recipient", "all") != "all"


def _tool_result(content: Any) -> Any:
    """What a tool returned. A list or an object is data, unless it is a list of typed parts."""
    if isinstance(content, list) and content:
        kinds = {str(part.get("type")) if isinstance(part, dict) else "" for part in content}
        if kinds == {"text"} or any(map(_is_media, kinds)):
            return content
    is_data = isinstance(content, list | dict)
    return json.dumps(content, ensure_ascii=False, default=str) if is_data else content


def _is_media(kind: str) -> bool:
    return any(word in MEDIA for word in kind.split("_"))


def _assemble_message(
    role: str, content: Any, keys: Message, ignored: Set[str]
) -> tuple[Message, bool]:
    """Sort a message's typed parts into its text, its reasoning and its tool calls."""
    for name in MEDIA:
        if name in keys:
            raise ValueError(explain_multimodal(f"a message has {name!r}"))
    if role == "assistant" and "tool_responses" in keys:  # Gemma 4's template writes them there.
        raise ValueError(
            "a reply has 'tool_responses', which would be trained on as its own words. Save each "
            "as a message with the role 'tool'."
        )
    is_masked = _is_masked(role, {name: keys.pop(name) for name in _MASK_KEYS & keys.keys()}, False)
    texts = []
    reasoning = []
    part_masks = set()
    calls = parse_tool_calls(_pop_synonyms(keys, _CALL_KEYS) or [])
    thoughts = [("reasoning", each) for each in _content_parts(_pop_synonyms(keys, REASONING_KEYS))]
    for kind, part in [*thoughts, *((each.get("type"), each) for each in _content_parts(content))]:
        if kind in ignored and kind in REASONING_KEYS:
            continue
        if kind in ("tool_call", "tool_use"):
            calls += parse_tool_calls(part.get("value") or part)
        elif kind in REASONING_KEYS:
            reasoning.append(_part_text(part))
        else:
            texts.append(_part_text(part))
        flags = {name: part[name] for name in _MASK_KEYS & part.keys() - ignored}
        part_masks.add(_is_masked(role, flags, is_masked))
    if len(part_masks) > 1:
        raise ValueError(
            f"some parts of a reply are masked, {_ALL_OR_NOTHING} Give its parts the same flag."
        )
    message = {"role": role, "content": "".join(texts), **keys}
    if calls:
        message["tool_calls"] = calls
    if any(reasoning):
        message["reasoning_content"] = "".join(reasoning)
    return message, part_masks.pop() if part_masks else is_masked


def _pop_synonyms(
    keys: Message, spellings: tuple[str, ...], ignored: Set[str] = frozenset()
) -> Any:
    """Remove these keys, and return the value of the first. Any others must agree with it."""
    found = [(name, keys.pop(name)) for name in spellings if name in keys]
    for name, value in found[1:]:
        if name not in ignored and value != found[0][1]:
            raise ValueError(
                f"a message has both {found[0][0]!r} and {name!r}, and they differ. "
                + how_to_ignore(name)
            )
    return found[0][1] if found else None


def _content_parts(content: Any) -> list[dict[str, Any]]:
    if not isinstance(content, list):
        return [] if content is None else [{"text": as_text(content)}]
    if not all(isinstance(part, dict) for part in content):
        raise ValueError(f"a message should hold only text, got {reprlib.repr(content)}.")
    return content


def _part_text(part: dict[str, Any]) -> str:
    kind = str(part.get("type"))
    if _is_media(kind):
        raise ValueError(explain_multimodal(f"a message has a part of type {kind!r}"))
    # Under any other type, such as tool_result, `content` would not be the speaker's own words.
    is_words = kind in ("text", "refusal", *REASONING_KEYS)
    for key in (*_CONTENT_KEYS, *REASONING_KEYS) if is_words else ("text",):
        if isinstance(text := part.get(key), str):
            return text
        if isinstance(text, list) and kind in REASONING_KEYS:  # As Mistral nests its thinking.
            return "".join(map(_part_text, _content_parts(text)))
    found = f"a part of type {kind!r}" if part.get("type") else reprlib.repr(part)
    raise ValueError(f"a message should hold only text, got {found}.")


def _is_masked(role: str, flags: dict[str, Any], default: bool) -> bool:
    """Whether the flags of a message, or of one of its parts, mask it. Any one flag is enough."""
    verdicts = []
    for name, value in sorted(flags.items()):
        if is_blank(value):
            continue
        number = as_number(value)
        if role != "assistant":
            # Files often give every message a weight, though only a reply's counts.
            if name in _TRAIN_KEYS and number:
                raise ValueError(
                    f"a {role} message has {name!r} on, but only the assistant's replies can be "
                    "trained on. Turn it off."
                )
        elif name.endswith("_detail"):
            raise ValueError(
                f"{name!r} masks part of a reply, {_ALL_OR_NOTHING} {how_to_ignore(name)}"
            )
        elif name == "mask":
            raise ValueError(
                "a reply has 'mask', which means 'learn this' to some trainers and 'skip this' to "
                f"others. Write it as 'train': true or false. {how_to_ignore(name)}"
            )
        elif number not in (0, 1):
            raise ValueError(f"a reply has {explain_bad_weight(name, value)}")
        else:
            verdicts.append(bool(number) if name == "masked" else not number)
    return any(verdicts) if verdicts else default
