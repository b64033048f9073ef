"""Choosing, starting and stopping llama.cpp. test_contract.py has what every engine must do."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import httpx2
import psutil
import pytest

import reactune
from llama_server import LLAMA_SERVER, needs_llamacpp
from reactune.dialects import formats
from reactune_serve.engines import choice
from reactune_serve.engines.choice import choose_engine
from reactune_serve.engines.llamacpp import engine
from reactune_serve.engines.llamacpp.openings import split_opening
from reactune_serve.engines.server import start_server
from reactune_serve.engines.settings import ServeSettings
from reactune_serve.model.folder import Servable
from support import all_gone, refusal, wait_for

KEY = "a-key-for-the-student"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Makes the named programs the only installed ones."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(engine, "installed_path", lambda: tmp_path / "own" / "llama-server")

    def install(*names, script=""):
        for name in names:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("installed", "has_gpu", "settings", "expected"),
    [
        (["vllm", "llama-server"], True, {}, "vllm"),
        (["vllm", "llama-server"], False, {}, "llamacpp"),
        (["own/llama-server"], True, {}, "llamacpp"),
        (["vllm"], False, {}, "vllm"),
        ([], False, {}, "embedded"),
        (["vllm", "llama-server"], False, {"args": ["--seed=1"]}, "vllm"),
        (["my-vllm", "llama-server"], False, {"command": "my-vllm"}, "vllm"),
        (["vllm", "llama-server"], True, {"command": "llama-server"}, "llamacpp"),
    ],
)
def test_auto(programs, monkeypatch, installed, has_gpu, settings, expected):
    programs(*installed)
    monkeypatch.setattr(choice, "has_gpu", lambda: has_gpu)
    assert choose_engine(ServeSettings(**settings)).name == expected


def test_auto_passes_over_llama_cpp_for_a_model_that_it_cannot_serve(programs, tmp_path):
    programs("llama-server")
    (tmp_path / "config.json").write_text('{"model_type": "gemma2"}')
    gemma, unread = Servable("base", str(tmp_path)), Servable("base", str(tmp_path / "gone"))
    assert choose_engine(ServeSettings(), gemma).name == "embedded"
    with pytest.raises(reactune.InputError, match="its architecture is gemma2"):
        choose_engine(ServeSettings(engine="llamacpp"), gemma)
    with pytest.raises(reactune.InputError, match="Only vLLM serves several adapters"):
        choose_engine(ServeSettings(), replace(unread, other_adapters=(unread,)))
    programs("vllm")
    assert choose_engine(ServeSettings(), replace(unread, other_adapters=(unread,))).name == "vllm"


def test_a_missing_program_names_the_fix(programs):
    with pytest.raises(reactune.InputError, match="reactune install llamacpp"):
        choose_engine(ServeSettings(engine="llamacpp"))
    assert "needs cmake, make, c++" in refusal("install", "llamacpp")
    assert "pip install" in refusal("install", "vllm")


@pytest.mark.parametrize(
    ("cpu", "build", "status"),
    [
        ("sse2 avx2", "SSE3 = 1", "warning"),
        ("sse2 avx2", "SSE3 = 1 | AVX2 = 1", "ok"),
        ("sse2", "SSE3 = 1", "ok"),
    ],
)
def test_doctor_warns_of_a_build_without_vector_instructions(
    programs, tmp_path, monkeypatch, cpu, build, status
):
    programs("llama-server", script=f"echo 'version: 7'; echo 'system_info: CPU : {build} |'")
    (tmp_path / "cpuinfo").write_text(f"flags : {cpu}")
    monkeypatch.setattr(engine, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.chdir(tmp_path)
    finding = reactune.doctor(reactune.Config())["checks"]["vllm"]
    assert finding["status"] == status
    assert ("without AVX2" in finding["detail"]) == (status == "warning")


@needs_llamacpp
def test_the_real_program_names_its_version_and_its_instructions(monkeypatch):
    found = engine.LlamaCpp([LLAMA_SERVER], ServeSettings())
    assert found.version().startswith("llama.cpp ")
    for name, is_slow in (("LLAMAFILE", False), ("NO_SUCH_SET", True)):
        monkeypatch.setattr(engine, "_VECTOR_INSTRUCTIONS", {"processor": name})
        assert bool(found.slowness()) == is_slow


def start(tiny_model, log, **settings):
    settings = ServeSettings(command=LLAMA_SERVER, port=0, threads=1, **settings)
    return start_server(Servable("tiny", tiny_model), settings, log)


def llama_process(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    (process,) = [child for child in children if child.name() == "llama-server"]
    return process


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_API_KEY", KEY)
        with start(
            tiny_model, tmp_path_factory.mktemp("llama") / "log", gguf_type="f32"
        ) as running:
            yield running


@pytest.fixture
def http(server):
    headers = {"Authorization": f"Bearer {KEY}"}
    with httpx2.Client(
        base_url=server.base_url, headers=headers, trust_env=False, timeout=60
    ) as client:
        yield client


@needs_llamacpp
def test_it_demands_the_key_and_opens_no_other_port(server, http):
    assert http.get("/models").status_code == 200
    assert http.get("/models", headers={"Authorization": "Bearer x"}).status_code == 401
    assert llama_process(server).net_connections("inet") == []
    assert KEY not in server.log.read_text()


@needs_llamacpp
def test_many_requests_at_once_get_their_own_replies_and_reuse_prefixes(http):
    def complete(first):
        body = {"prompt": [first, *range(20, 80)], "max_tokens": 6, "temperature": 0}
        return http.post("/completions", json=body | {"return_token_ids": True}).json()

    alone = [complete(first)["choices"] for first in range(5, 17)]
    with ThreadPoolExecutor(12) as pool:
        assert [reply["choices"] for reply in pool.map(complete, range(5, 17))] == alone
    assert len({json.dumps(choices) for choices in alone}) > 1
    complete(99)
    assert complete(99)["usage"]["prompt_tokens_details"]["cached_tokens"] == 60


@needs_llamacpp
def test_parts_of_characters_are_written_and_scored_as_in_transformers(http, tiny_model):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    prompt = tokenizer.encode("桃子 fig")
    body = {"prompt": prompt, "max_tokens": 30, "temperature": 1, "seed": 1}
    details = {"return_token_ids": True, "prompt_logprobs": 0}
    (choice,) = http.post("/completions", json=body | details).json()["choices"]
    assert (
        "\ufffd"
        in choice["text"]
        == tokenizer.decode(choice["token_ids"], skip_special_tokens=True)
    )
    with torch.inference_mode():
        logits = AutoModelForCausalLM.from_pretrained(tiny_model)(torch.tensor([prompt])).logits
    expected = logits[0].log_softmax(-1)[range(len(prompt) - 1), prompt[1:]].tolist()
    served = [next(iter(each.values()))["logprob"] for each in choice["prompt_logprobs"][1:]]
    assert served == pytest.approx(expected, abs=0.02)

    forced = json.dumps({"format": {"type": "regex", "pattern": "桃子熟了"}})
    body |= {"structured_outputs": {"structural_tag": forced}, "stop": "熟", "stream": True}
    *chunks, _ = http.post("/completions", json=body).text.split("data: ")[1:]
    assert "".join(json.loads(chunk)["choices"][0]["text"] for chunk in chunks) == "桃子"


@pytest.mark.parametrize(
    ("fixed", "opening"),
    [
        (['find(a="b", ', 'where={"'], 'find(a="b", where'),
        (["想一想。\n查("], "想一想。\n查"),
        (["find_all"], "find"),
        (["find"], ""),
        ([], ""),
    ],
)
def test_an_opening_ends_with_the_last_word_that_is_surely_whole(fixed, opening):
    free = formats.regex("[a-z]+")
    whole = formats.sequence(formats.sequence(*map(formats.exactly, fixed)), free)
    found, rest = split_opening(whole)
    assert found == opening
    if opening:
        left = "".join(fixed).removeprefix(opening)
        assert rest == formats.sequence(formats.exactly(left), free)


@needs_llamacpp
def test_a_grammars_opening_is_read_as_a_prompt_and_is_still_part_of_the_reply(http, tiny_model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    opening = "Price of kiwi 桃子"

    def write(fixed=f"{opening} (", **fields):
        grammar = formats.sequence(formats.exactly(fixed), formats.regex("[0-9]"))
        body = {"prompt": [5, 6], "max_tokens": 99, "temperature": 0, "return_token_ids": True}
        reply = http.post("/completions", json=body | formats.grammar_fields(grammar) | fields)
        return reply.json()["choices"][0], reply.json()["usage"]

    write()
    choice, usage = write()
    tokens = tokenizer.encode(opening, add_special_tokens=False)
    assert choice["text"][:-1] == f"{opening} ("
    assert choice["token_ids"][: len(tokens)] == tokens
    assert usage["completion_tokens"] == len(choice["token_ids"])
    assert usage["prompt_tokens"] == usage["prompt_tokens_details"]["cached_tokens"] == 2

    assert write(stop="of")[0]["text"] == "Price "
    assert write(stop="子 (")[0]["text"] == "Price of kiwi 桃"
    assert write(max_tokens=2)[1]["completion_tokens"] == 2
    choice, _ = write(f"a{tokenizer.eos_token}b (")
    assert tokenizer.eos_token_id not in choice["token_ids"][:-1]


@needs_llamacpp
@pytest.mark.parametrize("stream", [False, True])
def test_it_stops_writing_when_the_client_has_gone(server, http, stream):
    def is_idle():
        before = sum(llama_process(server).cpu_times()[:2])
        time.sleep(0.3)
        return sum(llama_process(server).cpu_times()[:2]) - before < 0.03

    endless = json.dumps({"format": {"type": "regex", "pattern": "a{1000}a{1000}" * 20}})
    body = {"prompt": [5], "max_tokens": 30_000, "stream": stream}
    body["structured_outputs"] = {"structural_tag": endless}
    if stream:
        with http.stream("POST", "/completions", json=body) as response:
            assert '"a' in next(response.iter_lines())
    else:
        with pytest.raises(httpx2.ReadTimeout):
            http.post("/completions", json=body, timeout=0.5)
    wait_for(is_idle, 10)


@needs_llamacpp
def test_when_llama_server_dies_the_server_ends_and_leaves_no_file(tiny_model, tmp_path):
    with start(tiny_model, tmp_path / "log") as server:
        process = llama_process(server)
        folder = Path(process.cmdline()[process.cmdline().index("--model") + 1]).parent
        assert [path.name for path in folder.iterdir()] == ["llama.sock"]
        process.kill()
        with pytest.raises(reactune.ReactuneError, match="It was killed"):
            server.wait()
    assert (all_gone([process]), folder.exists()) == (True, False)


@needs_llamacpp
def test_a_refused_argument_is_explained(tiny_model, tmp_path):
    with (
        pytest.raises(reactune.ReactuneError, match=r"Check serve\.args"),
        start(tiny_model, tmp_path / "log", args=["--enforce-eager"]),
    ):
        pass
