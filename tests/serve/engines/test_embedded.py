import random
import threading
import weakref

import pytest
import torch
from starlette.testclient import TestClient

from reactune import InputError
from reactune_serve.engines.api.app import create_app
from reactune_serve.engines.api.backend import Generation
from reactune_serve.engines.embedded import model as embedded
from reactune_serve.engines.embedded.model import load_model
from reactune_serve.engines.embedded.scheduler import Scheduler
from support import wait_for
from tiny import random_model, real_template, tiny_tokenizer

HELLO = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3}


def scheduler_for(model, folder):
    model.save_pretrained(folder)
    served = load_model(str(folder), None)
    return Scheduler(served, tiny_tokenizer(real_template("smollm2"))), served


def generate(scheduler, prompts, max_tokens=12):
    generations = [Generation(prompt, max_tokens, lambda: None) for prompt in prompts]
    for generation in generations:
        scheduler.submit(generation)
    wait_for(lambda: all(generation.finish_reason for generation in generations))
    return generations


@pytest.mark.skipif(torch.cuda.is_available(), reason="bfloat16 is not exact")
@pytest.mark.parametrize(("kind", "options"), [("qwen2", {}), ("mistral", {"sliding_window": 9})])
def test_batched_and_cached_output_equals_plain_generate(tmp_path, kind, options):
    model = random_model(kind, **options)
    scheduler, _ = scheduler_for(model, tmp_path)
    rng = random.Random(0)
    shared = rng.choices(range(5, 300), k=600)
    prompts = [shared[:n] + rng.choices(range(5, 300), k=5) for n in (600, 600, 300, 0)]
    for generation in generate(scheduler, [*prompts, prompts[0]]):
        ids = torch.tensor([generation.prompt])
        expected = model.generate(ids, max_new_tokens=12, do_sample=False)[0, ids.shape[1] :]
        assert generation.output == expected.tolist()


def test_packing_for_a_cpu_never_holds_the_weights_twice(monkeypatch):
    model = random_model()
    originals = weakref.WeakSet(m for m in model.modules() if isinstance(m, torch.nn.Linear))
    pack, count, still_held = embedded._PackedLinear, len(originals), []
    monkeypatch.setattr(
        embedded, "_PackedLinear", lambda layer: still_held.append(len(originals)) or pack(layer)
    )
    embedded._pack_linear_layers(model)
    assert still_held == list(range(count, 0, -1))


def test_requests_share_forward_passes_and_compute_a_common_prefix_once(tmp_path):
    scheduler, served = scheduler_for(random_model(), tmp_path)
    passes, all_submitted = [], threading.Event()

    def count(_, args, kwargs):
        all_submitted.wait()
        passes.append(kwargs["input_ids"].numel())

    served.register_forward_pre_hook(count, with_kwargs=True)
    threading.Timer(0.2, all_submitted.set).start()
    first = generate(scheduler, [[*range(5, 205), 300 + i] for i in range(8)])
    assert [generation.cached_tokens for generation in first] == [0] + [200] * 7
    assert sum(passes) == 200 + sum(len(generation.output) for generation in first)
    assert len(passes) <= 14
    (later,) = generate(scheduler, [first[3].prompt + first[3].output + [7]])
    assert later.cached_tokens == len(later.prompt) - 2


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/v1/chat/completions", HELLO | {"n": 2}, "n"),
        ("/v1/chat/completions", HELLO | {"response_format": {}}, "response_format"),
        ("/v1/chat/completions", HELLO | {"tool_choice": "required"}, "tool_choice"),
        ("/v1/chat/completions", HELLO | {"tools": [{"type": "function"}]}, "tools"),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": [{}]}]}, "messages"),
        ("/v1/chat/completions", [], None),
        ("/v1/embeddings", {"input": "Hi"}, None),
    ],
)
def test_what_it_cannot_do_is_a_400(tmp_path, path, body, param):
    client = TestClient(create_app(scheduler_for(random_model(), tmp_path)[0], "m", 256))
    response = client.post(path, json=body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert client.post("/v1/chat/completions", json=HELLO).status_code == 200


def test_a_client_can_turn_thinking_off_but_sets_no_other_variable(tmp_path):
    scheduler, _ = scheduler_for(random_model(), tmp_path)
    scheduler.tokenizer.chat_template = real_template("qwen3")
    client = TestClient(create_app(scheduler, "m", 256))

    def tokenize(**variables):
        return client.post("/tokenize", json=HELLO | {"chat_template_kwargs": variables})

    def prompt(**variables):
        return scheduler.tokenizer.decode(tokenize(**variables).json()["tokens"])

    assert prompt(enable_thinking=False) == prompt() + "<think>\n\n</think>\n\n"
    assert prompt(enable_thinking=True) == prompt()
    assert tokenize(chat_template="{{ 1 }}").status_code == 400


def test_a_model_with_recurrent_layers_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"conv layers\. Serve it with vLLM"):
        scheduler_for(random_model("lfm2", layer_types=["conv", "full_attention"]), tmp_path)
