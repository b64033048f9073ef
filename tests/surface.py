"""Lists what a user's program can rely on, one fact to a line.

    python tests/surface.py tests/frozen/surface-VERSION.txt

Run that for a release that adds to the public interface. A list that exists must never change.
This file uses only the public interface, so it also runs against every earlier release.
"""

import dataclasses
import inspect
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import metadata
from pathlib import Path

import httpx2
import typer
from pydantic import BaseModel
from typer.testing import CliRunner

import reactune
from provider import Provider
from reactune.cli import app
from support import REACTUNE, TOOLS, wait_for, write_lines

DOTTED_PATHS = [
    "reactune.examples.calendar:environment",
    "reactune.examples.guide:environment",
    "reactune.examples.hotpotqa:environment",
    "reactune.examples.stocks:check",
    "reactune.examples.stocks:environment",
    "reactune.examples.tables:environment",
]
# The keys inside these objects are data, such as the reasons that happened to occur.
COUNTS = {"arguments", "by", "dropped", "escalations", "lessons", "masked", "parameters"}
COUNTS |= {"files", "redacted", "request_delta", "sources", "stopped"}
COUNTS |= {"call_type_requests", "details", "grounding", "reasons", "slots", "unused_fields"}
CONFIG = """
agent: {max_tokens: 24}
environment: {tools: "tools.py:price"}
tasks: {train: train.jsonl, dev: dev.jsonl, test: test.jsonl}
collect: {limit: 1}
serve: {engine: embedded}
eval: {arms: [teacher, tuned, cascade]}
calibrate: {thresholds: [-1]}
improve: {tasks: 1}
cost: {machine_usd_per_hour: 1}
gateway: {shutdown_s: 1}
"""


def python_facts():
    """The public names, with their arguments, fields and methods."""
    for name in reactune.__all__:
        yield from _object_facts(f"reactune.{name}", getattr(reactune, name))
    for path in DOTTED_PATHS:
        module, name = path.split(":")
        yield from _object_facts(path, getattr(import_module(module), name))
    for name in ("react", "json", "bracket", "tools"):
        for method in ("parse", "render"):
            function = getattr(reactune.get_dialect(name), method)
            yield from _argument_facts(f"reactune.get_dialect({name}).{method}", function)
    for extra in metadata("reactune").get_all("Provides-Extra"):
        yield f"extra {extra}"


def _object_facts(label, value):
    yield f"python {label}"
    if not inspect.isclass(value):
        yield from _argument_facts(label, value)
    elif issubclass(value, Exception):
        yield from (f"python {label} is a {base.__name__}" for base in value.__mro__[1:-2])
    else:
        if issubclass(value, BaseModel):
            value.model_rebuild()  # A model with a forward reference has no signature until then.
        yield from _argument_facts(label, value)
        yield from _member_facts(label, value)


def _member_facts(label, cls):
    fields = cls.model_fields if issubclass(cls, BaseModel) else []
    if dataclasses.is_dataclass(cls):
        fields = [field.name for field in dataclasses.fields(cls)]
    yield from (f"python {label}.{field}" for field in fields)
    for name, member in vars(cls).items():
        if name.startswith(("_", "model_")):
            continue
        if isinstance(member, property) or inspect.isfunction(member):
            yield f"python {label}.{name}"
        if inspect.isfunction(member):
            yield from _argument_facts(f"{label}.{name}", member)


def _argument_facts(label, function):
    required = []
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        yield f"python {label} takes {name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"python {label} takes {name} at position {position}"
        if parameter.default is parameter.empty:
            required.append(name)
    yield f"python {label} requires ({', '.join(sorted(required))})"


def command_facts():
    """The commands, with their arguments and flags."""
    for name, command in typer.main.get_command(app).commands.items():
        yield f"command {name}"
        arguments = [param for param in command.params if param.param_type_name == "argument"]
        for position, argument in enumerate(arguments):
            how_many = "many" if argument.nargs == -1 else "one"
            yield f"command {name} takes {how_many} at position {position}"
        options = [param for param in command.params if param not in arguments]
        for option in options:
            yield from (f"command {name} {flag}" for flag in option.opts)
        required = [f"argument {at}" for at, each in enumerate(arguments) if each.required]
        required += [option.opts[0] for option in options if option.required]
        yield f"command {name} requires ({', '.join(sorted(required))})"


def setting_facts():
    """The settings, with their choices and the variables that they name by default."""
    schema = reactune.Config.model_json_schema()
    yield from _schema_facts("", schema, schema["$defs"])


def _schema_facts(key, schema, definitions):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for choice in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"setting {key} accepts {choice}"
    if key.endswith("_env") and schema.get("default"):
        yield f"setting {key} defaults to {schema['default']}"
    inner = [*schema.get("anyOf", ()), schema.get("items"), schema.get("propertyNames")]
    for part in filter(None, inner):
        yield from _schema_facts(key, part, definitions)
    for name, field in schema.get("properties", {}).items():
        dotted = f"{key}.{name}".removeprefix(".")
        yield f"setting {dotted}"
        yield from _schema_facts(dotted, field, definitions)


def running_facts(model):
    """The `--json` keys, routes and headers, from using each one in the working directory.

    `model` is a small base model. The teacher is a script.
    """
    with Provider() as teacher:
        _write_project(model, teacher.url)
        yield from _data_facts()
        yield from _model_facts()
        with _started("serve", "--port=0") as student:
            yield from _key_facts("json serve", student)
            yield from _json_facts("verify", "--url", student["base_url"])
            yield from _student_server_facts(student["base_url"])
            yield from _gateway_facts(student["base_url"])
        yield from _jobs_facts()
        yield from _json_facts("improve")
        if hasattr(reactune, "forget"):
            (recording,) = Path("runs").glob("*/traffic")
            yield from _json_facts("forget", str(recording), "--session=one")


def _write_project(model, teacher_url):
    Path("tools.py").write_text(TOOLS, encoding="utf-8")
    own = {
        "teacher": {"base_url": teacher_url, "model": "gpt-4o"},
        "train": {"model": model, "learning_rate": 0.01, "epochs": 2},
    }
    lines = [f"{section}: {json.dumps(settings)}" for section, settings in own.items()]
    Path("reactune.yaml").write_text(CONFIG + "\n".join(lines), encoding="utf-8")
    splits = {"train": {"桃": 9, "fig": 3}, "dev": {"plum": 7}, "test": {"kiwi": 5}}
    for split, prices in splits.items():
        tasks = [{"question": f"Price of {name}", "answer": p} for name, p in prices.items()]
        write_lines(f"{split}.jsonl", tasks)
    Path("notes").mkdir()
    Path("notes/fruit.md").write_text("# Figs\n\nFigs ripen in August.\n")
    tool = {"name": "price", "parameters": {"properties": {"name": {"type": "string"}}}}
    Path("tools.json").write_text(json.dumps([tool]))


def _data_facts():
    yield from _json_facts("init", "starter")
    yield from _json_facts("collect", "-o", "collected.jsonl")
    yield from _json_facts("import", "collected.jsonl", "-o", "imported.jsonl")
    if hasattr(reactune, "audit"):
        yield from _json_facts("audit", "collected.jsonl")
    yield from _json_facts("label", "imported.jsonl", "-o", "labelled.jsonl")
    yield from _json_facts("curate", "labelled.jsonl", "-o", "curated.jsonl")
    yield from _json_facts("format", "curated.jsonl", "-o", "examples.jsonl")
    yield from _json_facts("export", "curated.jsonl", "-o", "trl.jsonl", "--to=trl")
    yield from _json_facts("show", "curated.jsonl")
    yield from _json_facts("show", "examples.jsonl")
    yield from _json_facts("index", "notes", "--query=figs", "--set=knowledge.model=null")
    yield from _json_facts("ask", "Price of fig")
    for reply in ("Action: price\nAction Input: fig", "Final Answer: 3", "Hm."):
        yield from _json_facts("parse", "--dialect=react", "--tools=tools.json", stdin=reply)


def _model_facts():
    for command in ("run", "train", "calibrate", "eval", "report", "gate", "estimate", "doctor"):
        yield from _json_facts(command)
    if hasattr(reactune, "convert"):
        yield from _json_facts("convert", "-o", "student.gguf")


def _student_server_facts(base_url):
    root, chat = base_url.removesuffix("/v1"), {"messages": [{"role": "user", "content": "Hi"}]}
    yield from _route_facts("student", root, "GET /health")
    yield from _route_facts("student", root, "GET /v1/models")
    yield from _route_facts("student", root, "POST /tokenize", chat)
    yield from _route_facts("student", root, "POST /v1/chat/completions", chat | {"max_tokens": 1})
    yield from _route_facts("student", root, "POST /v1/completions", {"prompt": "Hi"})


def _gateway_facts(student_url):
    (run,) = reactune.read_trajectories("collected.jsonl")
    known = next(run.exchanges())[0]["messages"]
    bodies = {
        "chat/completions": {"model": "gpt-4o", "messages": known},
        "completions": {"model": "gpt-4o", "prompt": "Price of fig", "messages": known},
        "responses": {"model": "gpt-4o", "input": known},
    }
    with _started("gateway", "--port=0", "--set=gateway.student_max_tokens=4") as gateway:
        yield from _key_facts("json gateway", gateway)
        url, root = gateway["base_url"], gateway["base_url"].removesuffix("/v1")
        where = ["--url", url, "--replica", student_url]
        yield from _json_facts("promote", *where, "--mode=student", "--force")
        for prefix in ("/v1", "", "/sessions/one/v1"):
            for path, body in bodies.items():
                yield from _route_facts("gateway", root, f"POST {prefix}/{path}", body)
            yield from _route_facts("gateway", root, f"GET {prefix}/models")
        if hasattr(reactune, "audit"):
            body = {
                "model": "claude",
                "max_tokens": 9,
                "messages": known[1:],
                "system": known[0]["content"],
            }
            for path in ("/v1/messages", "/v1/messages/count_tokens"):
                yield from _route_facts("gateway", root, f"POST {path}", body)
            route = "POST /openai/deployments/one/chat/completions"
            yield from _route_facts("gateway", root, route, bodies["chat/completions"])
        for path in ("/feedback", "/v1/feedback"):
            label = {"session": "one", "success": True, "comment": "Right."}
            yield from _route_facts("gateway", root, f"POST {path}", label)
        for path in ("/", "/health", "/stats", "/metrics", "/admin/route"):
            yield from _route_facts("gateway", root, f"GET {path}")
        yield from _route_facts("gateway", root, "POST /admin/route", {"mode": "cascade"})
        yield from _route_facts("gateway", root, "POST /admin/rollback")
        yield from _json_facts("switch", "canary", "--url", url)
        if hasattr(reactune, "review"):
            yield from _live_facts(root, student_url, bodies["chat/completions"])
        yield from _json_facts("rollback", "--url", url)
        for line in httpx2.get(f"{root}/metrics", trust_env=False).text.splitlines():
            if line.startswith("# TYPE ") and "_created " not in line:
                yield f"metric {line.removeprefix('# TYPE ')}"


def _live_facts(root, student_url, chat):
    yield from _json_facts("gate", "--live")
    yield from _json_facts("promote", "--url", root, "--replica", student_url, "--mode=shadow")
    httpx2.post(f"{root}/v1/chat/completions", json=chat, trust_env=False)
    wait_for(lambda: httpx2.get(f"{root}/stats", trust_env=False).json()["shadow"])
    yield from _json_facts("calibrate", "--shadow", "--url", root)
    with _started("review", "collected.jsonl", "--port=0") as server:
        yield from _key_facts("json review", server)
        yield from _route_facts("review", server["base_url"], "GET /")


def _jobs_facts():
    with _started("jobs", "--port=0") as server:
        yield from _key_facts("json jobs", server)
        root, question = server["base_url"], {"question": "Price of plum", "data": {}}
        yield from _route_facts("jobs", root, "GET /health")
        yield from _route_facts("jobs", root, "POST /runs", question)
        run_id = httpx2.post(f"{root}/runs", json=question, trust_env=False).json()["id"]
        yield from _route_facts("jobs", root, "GET /runs/ID/events", run_id=run_id)
        yield from _route_facts("jobs", root, "GET /runs/ID", run_id=run_id)
        # The run is done, so these two answer that it cannot go on. A missing route gives a 404.
        yield from _route_facts("jobs", root, "POST /runs/ID/reply", {"text": "No"}, run_id)
        yield from _route_facts("jobs", root, "POST /runs/ID/resume", run_id=run_id)


def _json_facts(command, *args, stdin=None):
    result = CliRunner().invoke(app, [command, *args, "--json"], stdin, catch_exceptions=False)
    yield from _key_facts(f"json {command}", json.loads(result.stdout))


def _route_facts(server, root, route, body=None, run_id=""):
    method, path = route.split()
    url = root + path.replace("ID", run_id)
    response = httpx2.request(method, url, json=body, trust_env=False, timeout=120)
    label, content_type = f"route {server} {route}", response.headers.get("content-type", "")
    yield f"{label} answers {response.status_code} {content_type.partition(';')[0]}".strip()
    yield from (f"{label} header {name}" for name in response.headers if name.startswith("x-"))
    if content_type.startswith("application/json"):
        yield from _key_facts(f"{label} key", response.json())


def _key_facts(label, value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _key_facts(label, item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            dotted = f"{path}.{key}".removeprefix(".")
            yield f"{label} {dotted}"
            is_by_name = key == "call_types" and isinstance(item, dict)
            if key not in COUNTS and not is_by_name:
                yield from _key_facts(label, item, dotted)


@contextmanager
def _started(*args):
    """Runs a command that serves until it is stopped, and gives what it printed."""
    with subprocess.Popen([*REACTUNE, *args, "--json"], stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()


def main(output):
    from tiny import save_tiny_model

    facts = {*python_facts(), *command_facts(), *setting_facts()}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        facts |= set(running_facts(save_tiny_model(Path(scratch, "tiny"))))
    with output.open("x", encoding="utf-8") as file:
        file.writelines(f"{fact}\n" for fact in sorted(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
