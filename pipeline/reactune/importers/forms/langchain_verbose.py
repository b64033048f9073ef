"""What `AgentExecutor(verbose=True)` prints: the model in green, results in other colours."""

import re
from collections.abc import Iterator
from contextlib import suppress

from reactune.dialects.calls import UNNAMED_PARAMETER
from reactune.dialects.messages import BadRecordError
from reactune.dialects.values import ValueSyntaxError, read_value
from reactune.importers.shapes import tool_call
from reactune.importers.text_logs import ENTERING, FINISHED, runs_in, uncoloured
from reactune_serve.base.json_values import Json

NAME = "LangChain verbose"

_RESET = "\x1b[0m"
_GREEN = "\x1b[32;1m\x1b[1;3m"
_OTHER_COLOUR = re.compile(r"\x1b\[[\d;]{1,12}m\x1b\[1;3m")
_CHAIN = re.compile(rf"{ENTERING.pattern}|{re.escape(FINISHED)}")
_ASKED = re.compile(r"\s*(?:Question|Query|Input|User|Human|Q|问题|用户)[:：] *(.+)")
_SPEAKER = re.compile(r"(?:\s*(?:AI|Assistant):)*\s*")
_INVOKING = re.compile(r"Invoking: `([^`\n]{1,128})` with `")
_XML_CALL = re.compile(r"<tool>([^<]{1,128})</tool>\s*<tool_input>")


def matches(record: Json) -> bool:
    return _text(record) is not None


def conversations(record: Json) -> Iterator[list[Json]]:
    for run in runs_in(_text(record) or "", verbose=True):
        lead, body = _body(run)
        asked = _ASKED.match(uncoloured(lead)) or _ASKED.match(uncoloured(body))
        yield [{"role": "user", "content": asked[1].strip() if asked else ""}, *_steps(body)]


def _text(record: Json) -> str | None:
    texts = (value for value in record.values() if isinstance(value, str))
    return next((text for text in texts if ENTERING.search(text)), None)


def _body(run: str) -> tuple[str, str]:
    """What stands before the chain, and what is in it but for the chains that its tools ran."""
    first, *marks = _CHAIN.finditer(run)
    parts, at, depth = [], first.end(), 1
    for mark in marks:
        if depth == 1:
            parts.append(run[at : mark.start()])
        depth, at = depth + (-1 if mark[0] == FINISHED else 1), mark.end()
        if not depth:
            break
    return run[: first.start()], "".join(parts) + (run[at:] if depth == 1 else "")


def _steps(body: str) -> Iterator[Json]:
    if _GREEN not in body:
        if _INVOKING.search(body) or _XML_CALL.search(body):
            raise BadRecordError("its colour codes were removed, and only they tell a result apart")
        yield {"role": "assistant", "content": uncoloured(body).strip()}
        return
    for part in body.split(_GREEN)[1:]:
        said, _, after = part.partition(_RESET)
        reply = _reply(_SPEAKER.sub("", uncoloured(said), count=1).strip())
        yield reply
        # Whatever a tool printed as it ran stands before its coloured result.
        if coloured := _OTHER_COLOUR.search(after):
            result = after[coloured.end() :].partition(_RESET)[0].strip()
        else:
            result = uncoloured(after).strip().removesuffix("Thought:")
            result = result.rpartition("Observation:")[2].strip()
        if coloured or result:
            native = "tool_calls" in reply
            yield {"role": "tool", "content": result if native else f"Observation: {result}"}


def _reply(text: str) -> Json:
    if invoking := _INVOKING.match(text):
        given, _, thought = text[invoking.end() :].partition("`\nresponded: ")
        return _calling(thought, invoking[1], given.rstrip().removesuffix("`"))
    if call := _XML_CALL.search(text):
        given = text[call.end() :].partition("</tool_input>")[0].strip()
        return _calling(text[: call.start()], call[1], given)
    answer = text.rpartition("<final_answer>")[2].partition("</final_answer>")[0]
    return {"role": "assistant", "content": answer.strip()}


def _calling(thought: str, tool: str, given: str) -> Json:
    arguments = {UNNAMED_PARAMETER: given}
    with suppress(ValueSyntaxError):
        arguments = read_value(given)[0] if given.startswith("{") else arguments
    return {"role": "assistant", "content": thought, "tool_calls": [tool_call(tool, arguments)]}
