"""Rewrites a request as its student sees it. Training, evaluation and the gateway all use this.

A student that has absorbed a call type gets one short system message in place of the prompt and the
tools. Its lines, the *notes*, say what differs between requests:

    date: 2026-12-01
    customer: Ada
    without tools: apply_coupon
"""

from collections.abc import Iterable

from reactune.prompts.call_ids import with_numbered_calls
from reactune.prompts.call_types import CallTypes, to_stand_ins
from reactune.prompts.clients import client_of
from reactune.prompts.matching import Match, opening_chat, slot_lines
from reactune.prompts.translation import to_terse
from reactune.prompts.unused_fields import without_unused_fields
from reactune_serve.base.json_values import Json
from reactune_serve.model.control_tokens import escape
from reactune_serve.model.manifest import AgentProfile, StoredPrompt

UNKNOWN_CALL_TYPE = "unknown_call_type"
"""The reason to drop a run whose prompt is to be absorbed, but is of no known call type."""


class StudentView:
    """Knows a student's call types, and whether it has absorbed their prompts."""

    def __init__(self, prompts: Iterable[StoredPrompt], *, absorbs: bool) -> None:
        self.call_types = CallTypes(prompts)
        self.absorbs = absorbs
        self.is_terse = any(prompt.terse for prompt in self.call_types.prompts)

    @classmethod
    def of_student(cls, agent: AgentProfile) -> "StudentView":
        """Return the view that a student was trained with."""
        return cls(agent.prompts, absorbs=agent.prompt == "drop")

    def match(self, chat: Json) -> Match | None:
        """Return the call type of a request in plain chat, if it has a known one."""
        result = self.call_types.match(chat)
        return result if isinstance(result, Match) else None

    def request(self, chat: Json, match: Match | None) -> Json:
        """Return the `messages` and `tools` to send. With no `match`, the prompt stays in."""
        messages, tools = chat["messages"], chat["tools"]
        if match:
            notes = []
            if self.absorbs:
                messages, tools, notes = match.messages, [], _prompt_notes(match, tools)
            if match.prompt.reply_format is not None:  # Only a recording shows the rules.
                notes += _rule_notes(chat.get("rules", {}))
            messages = without_unused_fields(messages, match.prompt.unused_fields)
            if match.prompt.terse:
                messages = to_terse(messages, client_of(match.prompt, chat["tools"]))
            messages = _with_notes(messages, notes)
        request: Json = {"messages": with_numbered_calls(messages)}
        if tools:
            request["tools"] = tools
        escaped: Json = escape(to_stand_ins(request, match.stand_ins if match else {}))
        return escaped

    def own_opening(self, opening: Json) -> tuple[Json, Match | None]:
        """Return what the student gets for a preamble of Reactune's own loop, and its call type."""
        chat = opening_chat(opening)
        match = self.match(chat)
        if not self.absorbs:
            return opening, match
        notes = _prompt_notes(match, chat["tools"]) if match else []
        return {"messages": escape(_with_notes([], notes))}, match


def _prompt_notes(match: Match, tools: list[Json]) -> list[str]:
    prompt = match.prompt
    notes = [prompt.tag] if prompt.tag else []
    notes += slot_lines(prompt, list(match.slots.items()))
    names = {tool["function"]["name"] for tool in tools}
    offered = [name for name in prompt.optional_tools if name in names]
    missing = [name for name in prompt.optional_tools if name not in names]
    if len(missing) > len(offered) > 0:
        notes.append(f"with tools: {', '.join(offered)}")
    elif missing:
        notes.append(f"without tools: {', '.join(missing)}")
    return notes


def _rule_notes(rules: Json) -> list[str]:
    """Return the rules that change what a good reply is. The format belongs to the call type."""
    notes = []
    if choice := rules.get("tool_choice"):
        notes.append(f"tool choice: {choice['name'] if isinstance(choice, dict) else choice}")
    if rules.get("parallel_tool_calls") is False:
        notes.append("one call at a time")
    return notes


def _with_notes(messages: list[Json], notes: list[str]) -> list[Json]:
    if not notes:
        return messages
    text = "\n".join(notes)
    if messages and messages[0]["role"] == "system":  # Some templates allow only one.
        return [messages[0] | {"content": f"{messages[0]['content']}\n\n{text}"}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]
