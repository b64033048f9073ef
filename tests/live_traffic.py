"""A fruit stall whose conversations go through a real gateway, to scripted models."""

from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import httpx2
import pytest

import reactune
from provider import Provider, calling
from scripted_student import CHAT, NATIVE, SYSTEM, write_model
from support import wait_for

FROM_PAGE = {"x-reactune-review": "1"}


def sell(body, wording="It costs {}."):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return wording.format(last["content"])
    return calling("price", name=last["content"].removeprefix("Price of "))


class Stall:
    def __init__(self, teacher, student, stack):
        self.teacher, self.student, self._stack = teacher, student, stack
        teacher.reply = student.reply = sell
        self._numbers = count()
        self.settings = [f"gateway.upstream={teacher.url}", "gateway.record=traffic"]
        self.settings += ["gateway.verify=false", "gateway.shutdown_s=1", "gateway.share=0.5"]
        self.settings += ["gateway.port=0", "review.port=0", "live.wait_s=0", "live.look_s=0.05"]
        self.settings += ["gate.margin=0.3", "calibrate.max_disagreement=0.4"]

    @property
    def config(self):
        return reactune.load_config(None, self.settings)

    def start(self, *settings):
        """Start the gateway, or start it again."""
        self._stack.close()
        self.settings = [*self.settings, *settings, "gateway.port=0"]
        url = httpx2.URL(self._stack.enter_context(reactune.gateway(self.config)).base_url)
        self.settings.append(f"gateway.port={url.port}")
        self.http = self._stack.enter_context(
            httpx2.Client(base_url=url.copy_with(path="/"), trust_env=False, timeout=60)
        )

    def flags(self):
        return [f"--set={setting}" for setting in self.settings]

    def promote(self, **options):
        return reactune.promote(self.config, replicas=[self.student.url], **options)

    def talk(self, times=1, vote=None, fruit=None, system=SYSTEM):
        """Hold conversations, and return who served each. `vote` is given the last reply."""
        served = []
        for _ in range(times):
            question = f"Price of {fruit or f'fig{next(self._numbers)}'}"
            messages = [system, {"role": "user", "content": question}]
            while True:
                response = self.http.post(CHAT, json=NATIVE | {"messages": messages})
                messages.append(message := response.json()["choices"][0]["message"])
                if not message.get("tool_calls"):
                    break
                call_id = message["tool_calls"][0]["id"]
                messages.append({"role": "tool", "tool_call_id": call_id, "content": "3"})
            served.append(response.headers["x-reactune-served-by"])
            if vote and (success := vote(message["content"])) is not None:
                feedback = {"response_id": response.json()["id"], "success": success}
                self.http.post("/feedback", json=feedback)
        return served

    def shadow(self, times, **options):
        """Hold conversations in the shadow mode, and wait for the student's replies."""
        before = sum(self.stats()["shadow"].values())
        self.talk(times, **options)
        wait_for(lambda: sum(self.stats()["shadow"].values()) == before + 2 * times)

    def stats(self):
        return self.http.get("/stats").json()

    def talk_until(self, mode, **options):
        def has_arrived():
            self.talk(2, **options)
            return self.stats()["route"]["mode"] == mode

        wait_for(has_arrived, 60)

    def wait_for_alert(self, text):
        """The gateway changes its route and saves it before it raises the alert."""
        wait_for(lambda: text in (self.stats()["last_alert"] or ""))


class Page:
    """Calls the review's server as its page does."""

    def __init__(self, url):
        self.http = httpx2.Client(base_url=url, headers=FROM_PAGE, trust_env=False, timeout=60)

    def send(self, action, **body):
        return self.http.post(f"/api/{action}", json=body)

    def __call__(self, action, **body):
        response = self.send(action, **body)
        assert response.is_success, response.text
        return response.json()

    def open(self, text):
        (found,) = self("search", text=text)["results"]
        return self("show", subject=found["subject"])["item"]

    def label_all(self, mark_for):
        shown = self("show")
        while (item := shown["item"]) and shown["progress"]["labels_needed"] != 0:
            shown = self("label", subject=item["subject"], mark=mark_for(item))
        return shown["progress"]


@contextmanager
def reviewing(config, *logs):
    with reactune.review(logs, config) as server:
        yield Page(server.base_url)


def is_right(reply):
    return "3" in reply


@pytest.fixture
def stall(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/run").mkdir(parents=True)
    write_model("runs/run/model")
    with Provider() as teacher, Provider() as student, ExitStack() as stack:
        yield Stall(teacher, student, stack)
