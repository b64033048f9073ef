"""Reads what LangChain's `AgentExecutor(verbose=True)` prints.

It prints the model's replies in green, and the results of tools in other colours.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from reactune.dialects.calls import UNNAMED_PARAMETER
from reactune.dialects.messages import BadRecordError
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.importers.shapes import make_tool_call
from reactune.importers.text_logs import CHAIN_END, CHAIN_START, split_text, strip_colours
from reactune_serve.base.json_values import Json

NAME = "LangChain verbose"

_RESET = "\x1b[0m"
_GREEN = "\x1b[32;1m\x1b[1;3m"
_RESULT_COLOUR = re.compile(r"\x1b\[[\d;]{1,12}m\x1b\[1;3m")
_CHAIN_MARKER = re.compile(rf"{CHAIN_START.pattern}|{re.escape(CHAIN_END)}")
_QUESTION_LINE = re.compile(r"\s*(?:Question|Query|Input|User|Human|Q|问题|用户)[:：] *(.+)")
_ROLE_PREFIX = re.compile(r"(?:\s*(?:AI|Assistant):)*\s*")
_NATIVE_CALL = re.compile(r"Invoking: `([^`\n]{1,128})` with `")
_XML_CALL = re.compile(r"<tool>([^<]{1,128})</tool>\s*<tool_input>")


def matches(record: Json) -> bool:
    """Return whether a text in the record has the line with which LangChain starts a chain."""
    return bool(_find_log_text(record))


def read_conversations(record: Json) -> Iterator[list[Json]]:
    """Yield each run in the text. Its question is empty unless the user's script printed it."""
    for run in split_text(_find_log_text(record), is_langchain=True):
        preamble, chain = _split_at_chain(run)
        yield [{"role": "user", "content": _find_question(preamble, chain)}, *_read_steps(chain)]


def _find_log_text(record: Json) -> str:
    for value in record.values():
        if isinstance(value, str) and CHAIN_START.search(value):
            return value
    return ""


def _split_at_chain(run: str) -> tuple[str, str]:
    """Return the text before the chain, and the text in it without the chains that tools ran."""
    opening, *markers = _CHAIN_MARKER.finditer(run)
    pieces = []
    position = opening.end()
    depth = 1
    for marker in markers:
        if depth == 1:
            pieces.append(run[position : marker.start()])
        position = marker.end()
        if marker[0] == CHAIN_END:
            depth -= 1
        else:
            depth += 1
        if depth == 0:
            break
    if depth == 1:  # The log stops before the chain has finished.
        pieces.append(run[position:])
    return run[: opening.start()], "".join(pieces)


def _find_question(preamble: str, chain: str) -> str:
    for text in (preamble, chain):
        if line := _QUESTION_LINE.match(strip_colours(text)):
            return line[1].strip()
    return ""


def _read_steps(chain: str) -> Iterator[Json]:
    """Yield the chat messages of the chain's replies and results."""
    if _GREEN not in chain:
        if _NATIVE_CALL.search(chain) or _XML_CALL.search(chain):
            raise BadRecordError("its colour codes were removed, and only they tell a result apart")
        yield {"role": "assistant", "content": strip_colours(chain).strip()}
        return
    for step in chain.split(_GREEN)[1:]:
        green_text, _, after_reply = step.partition(_RESET)
        reply = _read_reply(_ROLE_PREFIX.sub("", strip_colours(green_text), count=1).strip())
        yield reply
        result = _find_result(after_reply)
        if result is None:
            continue
        if "tool_calls" not in reply:
            result = f"Observation: {result}"
        yield {"role": "tool", "content": result}


def _find_result(after_reply: str) -> str | None:
    """Return the tool's result in the text that follows a reply, or None if there is none."""
    # Whatever a tool printed as it ran stands before its coloured result.
    if colour := _RESULT_COLOUR.search(after_reply):
        return after_reply[colour.end() :].partition(_RESET)[0].strip()
    text = strip_colours(after_reply).strip().removesuffix("Thought:")
    return text.rpartition("Observation:")[2].strip() or None


def _read_reply(text: str) -> Json:
    """Read a native call, an XML call or an XML answer. ReAct text is left for its dialect."""
    if call := _NATIVE_CALL.match(text):
        tool_input, _, thought = text[call.end() :].partition("`\nresponded: ")
        return _make_call_message(thought, call[1], tool_input.rstrip().removesuffix("`"))
    if call := _XML_CALL.search(text):
        tool_input = text[call.end() :].partition("</tool_input>")[0].strip()
        return _make_call_message(text[: call.start()], call[1], tool_input)
    answer = text.rpartition("<final_answer>")[2].partition("</final_answer>")[0]
    return {"role": "assistant", "content": answer.strip()}


def _make_call_message(thought: str, tool: str, tool_input: str) -> Json:
    arguments = {UNNAMED_PARAMETER: tool_input}
    if tool_input.startswith("{"):
        with suppress(ValueSyntaxError):
            arguments, _ = read_value(tool_input)
    call = make_tool_call(tool, arguments)
    return {"role": "assistant", "content": thought, "tool_calls": [call]}
