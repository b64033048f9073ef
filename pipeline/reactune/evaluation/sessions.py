"""Reads each session's steps from a recording while the gateway is still writing it."""

from collections import defaultdict
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import orjson

from reactune.agent.policies import student_outage
from reactune.core.trajectory import Exchange, Step, Trajectory
from reactune.evaluation.traffic.days import expand_record
from reactune.importers.rebuilding.rebuild import rebuild_runs
from reactune_serve.base.json_values import Json, loads
from reactune_serve.gateway.recording import PATTERN
from reactune_serve.protocols.replies import read_reply

_BYTE_ORDER_MARK = "\ufeff"


class SessionReader:
    """Follows the recording in a folder. It skips what was written before it was created."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offsets = {path: path.stat().st_size for path in folder.glob(PATTERN)}
        self._records: defaultdict[str, list[Json]] = defaultdict(list)

    def take(self, session: str) -> tuple[list[Step], str | None]:
        """Return a finished session's steps and its infrastructure error, if it had one.

        Every reply gives a step, even one that the agent did not use. The reader then forgets the
        session.
        """
        self._read_new_lines()
        records = self._records.pop(session, [])
        used_steps = _rebuild_steps(session, records)
        steps = []
        for line, record in enumerate(records):
            if record["ended"] != "complete":
                continue
            reply = read_reply(record.get("response", ""))
            if not reply:
                continue
            step = used_steps.get(line) or Step(masked="unused_reply")
            step.by = record["served_by"]
            step.usage = reply.usage
            step.confidence = record.get("confidence")
            step.model = reply.model or _requested_model(record)
            step.exchange = Exchange(
                request_delta={"set": {}},
                reply=reply.message,
                escalation=record.get("escalation"),
                call_type=record.get("call_type"),
            )
            steps.append(step)
        return steps, _find_outage(records)

    def _read_new_lines(self) -> None:
        for path in sorted(self._folder.glob(PATTERN)):
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                # A line without its newline is still being written.
                while (line := file.readline()).endswith(b"\n"):
                    self._offsets[path] = file.tell()
                    with suppress(ValueError):  # A killed gateway can leave a broken line.
                        record = expand_record(self._folder, path.name, orjson.loads(line))
                        if record["kind"] == "exchange":
                            self._records[record.get("session", "")].append(record)


def _rebuild_steps(session: str, records: list[Json]) -> dict[int | None, Step]:
    """Return the steps that belong to a run, by the index of their record."""
    numbered = [((session, line), record) for line, record in enumerate(records)]
    runs = (run for run in rebuild_runs(lambda: numbered) if isinstance(run, Trajectory))
    return {step.exchange.line: step for run in runs for step in run.steps if step.exchange}


def _requested_model(record: Json) -> str | None:
    model: str | None = loads(record["request"].lstrip(_BYTE_ORDER_MARK)).get("model")
    return model or record.get("deployment")


def _find_outage(records: list[Json]) -> str | None:
    """Describe the infrastructure failure in a session, if there was one."""
    if not records:
        return None
    # A student that is down must not count as right because the teacher answered for it.
    for record in records:
        if outage := student_outage(record.get("escalation")):
            return outage
    last = records[-1]
    status = last.get("status")
    if last.get("ended") in ("error", "upstream_broke") and status != HTTPStatus.BAD_REQUEST:
        return f"its last request failed (HTTP {status})"
    return None
