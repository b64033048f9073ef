"""Finds who wrote a message, under any usual name for the field and for the writer."""

import re
from typing import Any

from reactune.dialects.messages import BadRecordError
from reactune.importers.shapes.keys import plain_fields, plain_name
from reactune_serve.base.json_values import Json

CALL = "call"
"""The role of a message that is nothing but an assistant's call."""

SPEAKER_KEYS = ("role", "from", "speaker", "sender", "author", "source", "角色")
_TYPE_KEYS = ("type", "kind", "messagetype", "event")
_WRAPPER_KEYS = ("message", "llm_message", "payload", "info", "data")
_NOTICES = ("info", "warning", "error", "notice", "debug", "toolcallsummarymessage")
"""The types of an item that a program shows to its user, and not to the model."""

_NAMES = {
    "system": "system developer 系统",
    "user": "user human customer client 用户 客户",
    "assistant": "assistant gpt ai model bot agent llm chatbot gemini 助手 客服 模型",
    "tool": "tool function observation ipython environment env 工具",
}
_ROLE_BY_NAME = {name: role for role, names in _NAMES.items() for name in names.split()}
_ROLE_BY_KIND = {"request": "user", "response": "assistant"}
"""Some logs say only in which direction a list of parts went."""

CALL_TYPE = re.compile(r"(?:tool|function)(?:use|calls?|invocation|request|callrequest)(?:event)?$")
RESULT_TYPE = re.compile(
    r"(?:tool|function)(?:call|execution)?(?:results?|return|responses?|output|execution)(?:event)?$"
)


def role_named(name: Any) -> str | None:
    """Return the role for a log's name of it, such as `user` for `HumanMessage`, or None."""
    word = plain_name(name).removeprefix("messagerole").removesuffix("message")
    if role := _ROLE_BY_NAME.get(word):
        return role
    if RESULT_TYPE.fullmatch(word) or word.removesuffix("event").endswith("observation"):
        return "tool"
    if CALL_TYPE.fullmatch(word) or word in ("action", "actionevent"):
        return CALL
    return None


def normalize_role(name: Any) -> str:
    """Return the chat role for a log's name of a role. An unknown name raises `BadRecordError`."""
    role = role_named(name)
    if role is None:
        raise BadRecordError(
            f"a message has the unknown role {name!r}; say in logs.roles whether that is the "
            "system, the user, the assistant or a tool"
        )
    return "assistant" if role == CALL else role


def unwrap(message: Json) -> Json:
    """Return a message with the fields of the envelope around it, if it has one."""
    if "role" in message:
        return message
    for key in _WRAPPER_KEYS:
        inner = message.get(key)
        if isinstance(inner, dict) and ("role" in inner or (key == "payload" and "type" in inner)):
            return {name: value for name, value in message.items() if name != key} | inner
    return message


def speaker_of(fields: Json) -> str | None:
    """Return the name that a message's plain fields give to its writer, or None."""
    for key in SPEAKER_KEYS:
        name = fields.get(key)
        if isinstance(name, dict):
            name = name.get("role")
        if isinstance(name, str):
            return name
    return None


def find_role(fields: Json) -> str | None:
    """Return the role that a message's plain fields show, which may be `CALL`, or None."""
    by_type = next(filter(None, (role_named(fields.get(key)) for key in _TYPE_KEYS)), None)
    is_plain_text = isinstance(fields.get("content"), str) and not fields.get("toolcalls")
    if "role" in fields and by_type in (CALL, "tool") and is_plain_text:
        return by_type
    if "role" not in fields:  # An agent is also the source of its tools' results.
        if by_type in (CALL, "tool"):
            return by_type
        if (
            "source" in fields
            and isinstance(fields.get("observation"), str)
            and "content" in fields
        ):
            return "tool"
    if speaker := speaker_of(fields):
        return role_named(speaker)
    if "parts" in fields and not by_type:
        return _ROLE_BY_KIND.get(plain_name(fields.get("kind", "request")))
    return by_type


def is_notice(fields: Json) -> bool:
    """Return whether an item in a list of messages is no part of the conversation."""
    type_name = plain_name(fields.get("type"))
    return type_name in ("verbose", "followup") or ("role" not in fields and type_name in _NOTICES)


def role_of(item: Any) -> str | None:
    """Return the role of any JSON value that is a message, or None."""
    return find_role(plain_fields(unwrap(item))) if isinstance(item, dict) else None
