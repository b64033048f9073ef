"""Azure's paths with the official client, and the paths of providers that are only relayed."""

import openai
import pytest

from provider import recorded
from reactune_serve.gateway.paths import read_target, teacher_base_url, teacher_url
from recorded_student import student_of_recording

VERSION = "api-version=2024-10-21"
DEPLOYMENT = "/openai/deployments/prod"
AZURE = "https://shop.openai.azure.com"


def ask(question):
    system = {"role": "system", "content": "Sell fruit."}
    return {"model": "prod", "messages": [system, {"role": "user", "content": question}]}


def azure_client(http, api_key="none"):
    endpoint = http.v1.removesuffix("/v1")
    return openai.AzureOpenAI(azure_endpoint=endpoint, api_key=api_key, api_version="2024-10-21")


@pytest.mark.parametrize(
    ("upstream", "path", "route", "expected"),
    [
        (AZURE, f"{DEPLOYMENT}/completions", "/v1/completions", AZURE + "{}"),
        (f"{AZURE}/openai/v1/", "/openai/responses", "/v1/responses", AZURE + "{}"),
        (f"{AZURE}/openai/deployments/a", "/openai/v1/responses", "/v1/responses", AZURE + "{}"),
        (AZURE, "/sessions/s/v1/responses", "/v1/responses", f"{AZURE}/openai/v1/responses"),
        ("http://h/eu/openai", f"{DEPLOYMENT}/embeddings", "/v1/embeddings", "http://h/eu{}"),
        ("http://h/api/v1", "/api/v1/chat/completions", "/v1/chat/completions", "http://h{}"),
        ("http://h/v1beta/openai", "/v1beta/models/g:generateContent", None, "http://h{}"),
        ("http://h/v1", "/v2/chat", None, "http://h{}"),
        ("http://h/v4/chat/completions", "/responses", "/v1/responses", "http://h/v4{}"),
    ],
)
def test_a_path_is_found_at_the_teacher(upstream, path, route, expected):
    target = read_target(path, {})
    assert target.path == (route or path)
    assert str(teacher_url(teacher_base_url(upstream), target)) == expected.format(path)


def test_an_azure_client_is_relayed_recorded_and_priced(start, paid, monkeypatch):
    monkeypatch.setenv("REACTUNE_GATEWAY_KEYS", "client-one")
    monkeypatch.setenv("OPENAI_API_KEY", "teachers-key")
    paid.reply, http = lambda _: "Final Answer: 3", start()
    with azure_client(http, "client-one") as client:
        client.chat.completions.create(**ask("Fig?"))
        list(client.chat.completions.create(**ask("Plum?"), stream=True))
        with pytest.raises(openai.NotFoundError):
            client.files.list()
    for path, headers, _ in paid.raw:
        assert path == f"{DEPLOYMENT}/chat/completions?{VERSION}"
        assert (headers.get_all("api-key"), headers["authorization"]) == (["teachers-key"], None)
    assert [(each["path"], each["deployment"]) for each in recorded()] == [
        ("/v1/chat/completions", "prod")
    ] * 2
    usd_of_whole_reply = (1000 * 2.5 + 100 * 10) / 1e6

    def spend():
        return http.get("/stats", headers={"api-key": "client-one"}).json()["spend"]

    assert spend()["estimated_usd"] > 0  # The stream gave no usage.
    assert spend()["usd"] - spend()["estimated_usd"] == pytest.approx(usd_of_whole_reply)


def test_a_student_of_azure_traffic_answers_on_azures_paths(start, paid):
    paid.reply = lambda _: "It costs 3."
    with azure_client(start()) as client:
        client.chat.completions.create(**ask("Fig?"))
        list(client.chat.completions.create(**ask("Plum?"), stream=True))
    with student_of_recording(start) as (http, student), azure_client(http) as client:
        student.reply = lambda _: "It costs 4."
        chunks = client.chat.completions.create(**ask("Pear?"), stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "It costs 4."
        messages = ask("Pear?")["messages"]
        assert client.responses.create(model="prod", input=messages).output_text == "It costs 4."
        path = f"/sessions/s{DEPLOYMENT}/chat/completions?{VERSION}"
        reply = http.post(path, json={"messages": messages}).json()
    assert (reply["model"], recorded()[-1]["session"], len(paid.raw)) == ("prod", "s", 2)


def test_other_providers_paths_are_relayed_and_the_rest_are_not(start, paid):
    path, http = "/v1beta/models/gemini:generateContent?alt=sse", start()
    paid.script = [(200, {"candidates": []})]
    assert http.post(path, json={"contents": []}).json() == {"candidates": []}
    for other in ("/favicon.ico", "/admin/other", "/openai/%2e%2e/admin"):
        assert http.get(other).json()["error"]["code"] == "unknown_route"
    assert http.get("/feedback").status_code == 405
    assert ([sent_to for sent_to, _, _ in paid.raw], recorded()) == ([path], [])
