"""Reads each session's steps off a recording while the gateway is writing it."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import orjson

from reactune.agent.policies import student_outage
from reactune.core.trajectory import Exchange, Step, Trajectory
from reactune.importers.rebuilding.rebuild import rebuild
from reactune_serve.base.json_values import Json, loads
from reactune_serve.gateway.recording import PATTERN
from reactune_serve.protocols.replies import read_reply


class Sessions:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read = {path: path.stat().st_size for path in folder.glob(PATTERN)}
        self._records: defaultdict[str, list[Json]] = defaultdict(list)

    def take(self, session: str) -> tuple[list[Step], str | None]:
        """A step for every reply, used or not, and what failed if the session ended in that."""
        self._read_on()
        records = self._records.pop(session, [])
        placed = [((session, line), record) for line, record in enumerate(records)]
        runs = (run for run in rebuild(lambda: placed) if isinstance(run, Trajectory))
        rebuilt = {step.exchange.line: step for run in runs for step in run.steps if step.exchange}
        steps = []
        for line, record in enumerate(records):
            if record["ended"] == "complete" and (reply := read_reply(record.get("response", ""))):
                step = rebuilt.get(line) or Step(masked="unused_reply")
                step.by, step.usage = record["served_by"], reply.usage
                step.confidence = record.get("confidence")
                step.model = reply.model or loads(record["request"].lstrip("\ufeff")).get("model")
                step.exchange = Exchange(
                    request_delta={"set": {}},
                    reply=reply.message,
                    escalation=record.get("escalation"),
                )
                steps.append(step)
        return steps, _outage(records)

    def _read_on(self) -> None:
        for path in sorted(self._folder.glob(PATTERN)):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                while (line := file.readline()).endswith(b"\n"):
                    self._read[path] = file.tell()
                    with suppress(ValueError):  # What a kill left of a line.
                        if (record := orjson.loads(line))["kind"] == "exchange":
                            self._records[record.get("session")].append(record)


def _outage(records: list[Json]) -> str | None:
    """A student that is down must not pass as right because the teacher stood in."""
    for record in records:
        if outage := student_outage(record.get("escalation")):
            return outage
    last = records[-1] if records else {}
    if last.get("ended") in ("error", "upstream_broke") and last.get("status") != 400:
        return f"its last request failed (HTTP {last.get('status')})"
    return None
