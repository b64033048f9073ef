"""Tools of each kind in the real loop. Only the teacher is scripted."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

import reactune
from reactune.config.agent import OpenApiSettings
from reactune.tools.openapi import openapi_tools
from reactune_serve.base.supervise import supervised
from reactune_serve.engines.server import claim_port
from support import calls, cli, cli_json, read_lines, refusal, wait_for

SERVICES = [sys.executable, str(Path(__file__).with_name("services.py"))]
SPRING = """
paths:
  /users:
    get:
      operationId: 查用户
      parameters:
        - {name: pageable, in: query, schema: {properties: {page: {type: integer}}}}
        - {name: ids, in: query, type: array}
    post:
      operationId: add__user
      requestBody:
        content:
          application/json:
            schema:
              allOf: [$ref: "#/definitions/Base%C2%ABUser%C2%BB"]
              properties: {age: {type: integer, nullable: true}}
    put: {requestBody: {content: {multipart/form-data: {}}}}
definitions:
  Base«User»: {properties: {name: {type: string}}, required: [name]}
"""
FUNCTIONS = """
import threading

meeting, order = threading.Barrier(2), []

def price(name: str) -> int:
    return {"fig": 3}[name]

def hang() -> str:
    threading.Event().wait()

def flood() -> str:
    return "x" * 10**8

def meet() -> str:
    meeting.wait()
    return "met"
"""


@contextmanager
def running(kind):
    port = claim_port("127.0.0.1", 0)

    def is_up():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with supervised([*SERVICES, kind, str(port)], subprocess.DEVNULL):
        wait_for(is_up)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The setting that gives an agent the shop's tools, for each kind of source."""
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.py").write_text(FUNCTIONS)
    names = [f"{folder}/shop.py:{name}" for name in ("price", "hang", "flood", "meet")]
    with running("http") as url, running("mcp") as mcp_url:
        (folder / "api.json").write_text(httpx2.get(f"{url}/shop/openapi.json").text)
        service = {"file": f"{folder}/api.json", "base_url": f"{url}/shop", "api_key_env": "SHOP"}
        yield {
            "python": f"environment.tools={json.dumps(names)}",
            "http": f"environment.openapi={json.dumps([service])}",
            "mcp": f"environment.mcp={json.dumps([{'command': ' '.join(SERVICES) + ' mcp'}])}",
            "mcp over http": f"environment.mcp={json.dumps([{'url': mcp_url + '/mcp'}])}",
        }


@pytest.fixture
def play(project, teacher):
    def play(settings, *replies):
        teacher.script = [*replies, "Done."]
        given = ["environment.tools=[]", "agent.dialect=tools", "cache.in_loop=false", *settings]
        return reactune.ask(reactune.load_config(project, given), "Go")

    return play


@pytest.mark.parametrize("kind", ["python", "http", "mcp", "mcp over http"])
def test_a_tool_that_hangs_throws_or_floods_ends_within_its_limits(sources, play, kind):
    waiting = play([sources[kind], "agent.tool_timeout_s=0.3"], calls(("hang", {})))
    assert waiting.calls[0].observation == "Error: hang gave no result within 0.3 seconds"
    made = [("price", {"name": "yam"}), ("price", {"name": 1}), ("flood", {})]
    run = play([sources[kind]], *map(calls, made), calls(("price", {"name": "fig"})))
    thrown, flood, fine = run.calls
    assert (thrown.failed, run.steps[1].malformed.cause) == (True, "invalid_arguments")
    assert flood.observation == "x" * 8000 + "\n[cut at 8,000 characters]"
    assert (fine.observation, run.answer) == ("3", "Done.")
    assert read_lines(f"runs/fruit/jobs/{run.id}.json")[0]["status"] == "done"


def test_a_model_that_loops_for_ever_is_stopped_and_its_run_saved(project, teacher):
    teacher.reply = lambda _: "Action: price\nAction Input: fig"
    result = cli("ask", "-c", project, "Go", "--json")
    said = json.loads(result.stdout)
    assert (result.returncode, said["stopped"], said["steps"]) == (1, "max_steps", 8)
    assert len(read_lines(f"runs/fruit/jobs/{said['id']}.json")[0]["run"]["turns"]) == 9


def test_a_steps_calls_run_at_once_unless_one_must_not(sources, play):
    both = calls(("meet", {}), ("meet", {}))
    assert [call.observation for call in play([sources["python"]], both).calls] == ["met", "met"]
    serial = ["agent.serial_tools=meet", "agent.tool_timeout_s=0.2"]
    assert play([sources["python"], *serial], both).calls[0].failed


def test_an_http_tool_sends_each_argument_where_it_belongs(sources, play, monkeypatch):
    monkeypatch.setenv("SHOP", "shop-key-123456")
    order = ("order", {"stall": "北 1?x#", "fruit": "桃", "kilos": 2})
    ordered, priced = play([sources["http"]], calls(order, ("price", {"name": "桃 1/2"}))).calls
    assert json.loads(ordered.observation) == ["北 1?x#", "桃", 2, "Bearer [key]"]
    assert priced.observation == "9"


def test_an_http_tool_stays_under_its_base_url(sources, play):
    stalls = ["..", "../../private", "..;", "%2e%2e", ""]
    made = [("away", {}), *(("order", {"stall": stall, "fruit": "fig"}) for stall in stalls)]
    away, *rest = play([sources["http"]], calls(*made)).calls
    assert away.observation.startswith("Error: HTTP 307")
    assert {call.observation for call in rest} == {"Error: stall must be a plain name, and no path"}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("paths:\n  - [", "api.yaml:2: this is not valid"),
        ("openapi: 3.0.0", "has no `paths`"),
        ("paths: {/../private: {get: {}}}", "could lead away"),
        ("paths: {/a: {get: {parameters: [$ref: other.yaml]}}}", "other.yaml is outside the file"),
    ],
)
def test_a_bad_openapi_file_is_refused(project, teacher, text, problem):
    Path("api.yaml").write_text(text)
    service = json.dumps([{"file": "api.yaml", "base_url": teacher.url}])
    with pytest.raises(reactune.InputError, match=problem):
        reactune.ask(reactune.load_config(project, [f"environment.openapi={service}"]), "Go")


def test_what_java_services_put_in_their_files(tmp_path, capsys):
    (tmp_path / "api.yaml").write_text(SPRING, encoding="utf-8")
    service = OpenApiSettings(file="api.yaml", base_url="http://127.0.0.1/api")
    listing, adding = openapi_tools(service, tmp_path)
    assert (listing.spec.name, adding.spec.name) == ("get_users", "add_user")
    assert listing.places == {"page": ("query", "page", None), "ids": ("query", "ids", ",")}
    assert adding.spec.parameters["required"] == ["name"]
    assert adding.spec.parameters["properties"]["age"]["type"] == ["integer", "null"]
    assert "PUT /users cannot be a tool" in capsys.readouterr().err
    service.operations = ["add__user"]
    assert [tool.spec.name for tool in openapi_tools(service, tmp_path)] == ["add_user"]


def test_a_serial_call_waits_for_the_person_who_is_asked_first(sources, play, project):
    settings = [sources["python"], "environment.ask_human=true", "agent.serial_tools=price"]
    run = play(
        settings, calls(("AskHumanHelpTool", {"question": "OK?"}), ("price", {"name": "fig"}))
    )
    assert (run.stopped, run.calls[1].observation) == ("question", None)
    config = reactune.load_config(project, [*settings, "agent.dialect=tools"])
    assert [c.observation for c in reactune.ask(config, "yes", resume=run.id).calls] == ["yes", "3"]


def test_an_mcp_server_that_dies_is_started_again(sources, play):
    died, priced = play(
        [sources["mcp"]], calls(("die", {})), calls(("price", {"name": "fig"}))
    ).calls
    assert (died.failed, priced.observation) == (True, "3")


def test_an_mcp_server_that_does_not_start(project):
    server = '--set=environment.mcp=[{command: "./missing"}]'
    assert "./missing did not list its tools" in refusal("ask", "-c", project, server, "Go")


def test_map_reduce_fans_out_under_the_parents_budget(project, teacher):
    fan_out = {"question": "Price of {item}", "items": ["fig", "plum", "桃"]}

    def ask(*settings):
        teacher.script = [f"Action: map_reduce\nAction Input: {json.dumps(fan_out)}"]
        given = ["environment.map_reduce=true", "cache.in_loop=false", *settings]
        return reactune.ask(reactune.load_config(project, given), "Which is dearest?")

    run = ask()
    assert run.calls[0].observation == "fig: 3\nplum: 7\n桃: 9"
    assert run.usage.prompt_tokens == 100 * len(teacher.requests) == 800
    short = ask("budget.task_tokens=200")
    assert (short.stopped, short.usage.prompt_tokens <= 400) == ("budget", True)
    config = reactune.load_config(project, ["environment.map_reduce=true"])
    assert reactune.ask(config, resume=short.id).calls[0].observation == run.calls[0].observation


def test_doctor_checks_the_teacher_and_reviews_the_tools(project, teacher, tiny_model):
    with Path("tools.py").open("a") as file:
        file.write('\ndef cost(fruit: str) -> int:\n    "Get the price of a fruit."\n')
    settings = ["environment.tools=[tools.py:price, tools.py:cost]", f"train.model={tiny_model}"]
    config = reactune.load_config(project, [*settings, "collect.concurrency=1"])
    teacher.script = [
        f"Action: price\nAction Input: {given}" for given in ("yam", '{"x": 1}', "fig")
    ]
    reactune.collect(config, "runs/fruit/collected.jsonl")
    result = cli_json("doctor", "-c", project, *(f"--set={setting}" for setting in settings))
    assert {result["checks"][name]["status"] for name in ("teacher", "memory", "tasks")} == {"ok"}
    price, cost = result["tools"]
    assert (price["misused"], price["tokens"] > 10) == (2, True)
    assert cost["problems"] == [
        "Describe its parameters: fruit.",
        "It reads like price. Say when to use which.",
    ]
    teacher.script = [(401, {"error": {"message": "no"}})]
    assert "API key" in reactune.doctor(config)["checks"]["teacher"]["detail"]
