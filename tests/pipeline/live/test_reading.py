"""What the live gate makes of made-up records."""

import json
import time
from pathlib import Path

import pytest

import reactune
from reactune.evaluation.traffic import reading
from reactune.workflows.live.evidence import Evidence
from reactune_serve.gateway.recording import Recorder
from reactune_serve.gateway.state import Trial


class Recording:
    def __init__(self, *settings):
        self.recorder, self.count = Recorder(Path("traffic"), pytest.fail), 0
        self.trial = Trial(started=0)
        config = reactune.load_config(None, ["live.wait_s=0", *settings])
        self.evidence = Evidence(config, Path("traffic"), self.trial)

    def step(self, key, side, call_type="agent", reason=None, **fields):
        self.count += 1
        reply = {"id": f"r{self.count}", "choices": [{"message": {"content": "3"}}]}
        fields |= {"conversation": key, "response": json.dumps(reply), "served_by": side}
        fields |= {"side": side, "call_type": call_type} if side else {}
        fields |= {"escalation": {"reason": reason}, "served_by": "teacher"} if reason else {}
        self.recorder.write("exchange", fields)

    def vote(self, good):
        outcome = "success" if good else "failure"
        self.recorder.write("feedback", {"response_id": f"r{self.count}", "outcome": outcome})

    def verdict(self):
        self.evidence.refresh(self.trial)
        return self.evidence.verdict()


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_student_cannot_hide_its_failures_in_another_call_type():
    recording = Recording()
    for number in range(600):
        side = ["student", "teacher"][number % 2]
        is_lost = side == "student" and number % 8 == 0
        for call_type in ["plan"] * 2 + ["act"] * (4 if is_lost else 1):
            recording.step(str(number), side, call_type)
        recording.vote(not is_lost)
    result = recording.verdict()
    assert result["verdict"] == "fail" and result["call_types"]["plan"]["covers"] == ["plan", "act"]


def test_steps_by_reference_belong_to_their_conversation_and_are_the_teachers():
    recording = Recording()
    recording.step("first", "student")
    request = json.dumps({"previous_response_id": "r1"})
    recording.step("other", None, reason="previous_response_id", request=request)
    recording.vote(False)
    figures = recording.verdict()["call_types"]["agent"]
    assert (figures["student_share"], figures["feedback"]["rated"]["student"]) == (0.5, 1)


def test_a_conversation_from_before_the_canary_is_left_out():
    recording = Recording()
    recording.step("old", None)
    recording.trial = Trial(started=0, compared_since=time.time())
    recording.step("old", "student")
    recording.step("new", "teacher")
    counts = recording.verdict()["call_types"]["agent"]["conversations"]
    assert counts == {"student": 0, "teacher": 1}


def test_heavy_traffic_keeps_its_feedback_and_its_alarms(monkeypatch):
    monkeypatch.setattr(reading, "MAX_CONVERSATIONS", 40)
    recording = Recording("live.wait_s=3600")
    for number in range(300):
        recording.step(str(number), "student", reason="low_confidence" if number > 250 else None)
        if number == 100:
            recording.vote(True)
    assert "needed the teacher" in recording.verdict()["why"]
    kept = [each.number for each in recording.evidence.traffic.conversations]
    assert kept == [*range(40), 100, *range(260, 300)]
