import asyncio
import time
from email.utils import formatdate

import pytest

import reactune
from provider import calling
from reactune.llm.client import Endpoint, EndpointError, RequestError
from support import completion, failure, write_lines

SAID = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
EXCEEDED = "You exceeded your current quota, please check your plan and billing details."
REQUEST = {"messages": SAID, "stop": ["x"], "temperature": 0, "max_tokens": 9}


def complete(teacher, times=1, on_retry=lambda _: None, model="paid", **options):
    async def run():
        async with Endpoint(teacher.url, model, **{"max_wait_s": 0.05} | options) as endpoint:
            return [await endpoint.complete(REQUEST, on_retry=on_retry) for _ in range(times)][-1]

    return asyncio.run(run())


def test_rejected_parameters_are_learnt_once_and_recorded(teacher):
    teacher.script = [
        failure(400, "Unsupported parameter.", param="stop"),
        failure(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        failure(400, "Temperature must be 1 for this model."),
    ]
    reply = complete(teacher, times=2)
    assert reply.request == {"model": "paid", "messages": SAID, "max_completion_tokens": 9}
    assert len(teacher.requests) == 5


def test_another_rejection_is_not_retried(teacher):
    teacher.reply = lambda _: failure(400, "Content was filtered.")
    with pytest.raises(RequestError, match="filtered"):
        complete(teacher)
    assert len(teacher.requests) == 1


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_a_stop_that_fired_in_the_reasoning_is_dropped_and_its_cost_counted(teacher, field):
    teacher.script = [completion(None, **{field: "The Observ"}), "done"]
    reply = complete(teacher)
    assert (reply.message["content"], reply.usage.completion_tokens) == ("done", 20)
    assert "stop" not in teacher.requests[1]


def test_a_declared_thinking_model_never_gets_a_stop(teacher):
    assert "stop" not in complete(teacher, thinking=True).request


def test_reasoning_content_is_added_for_a_provider_that_demands_it(teacher):
    teacher.script = [failure(400, "The reasoning_content must be passed back.")]
    assert complete(teacher).request["messages"][1]["reasoning_content"] == ""


def test_missing_usage_is_unknown(teacher):
    teacher.script = [completion("a", usage=False)]
    assert complete(teacher).usage is None


def test_retry_after_is_honoured(teacher):
    teacher.script = [failure(429, "Slow down.", {"Retry-After": "1.5"})]
    seconds_lost = []
    assert complete(teacher, on_retry=seconds_lost.append, max_wait_s=2).usage
    assert len(seconds_lost) == 1
    assert seconds_lost[0] >= 1.5


def test_passing_failures_are_retried_a_bounded_number_of_times(teacher):
    teacher.reply = lambda _: failure(503, "Busy.")
    with pytest.raises(RequestError, match="503"):
        complete(teacher, retries=2)
    assert len(teacher.requests) == 3


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (failure(429, "No.", code="insufficient_quota"), "quota is used up"),
        (failure(429, f"{EXCEEDED} See https://platform.openai.com/docs"), "Add credit"),
        (failure(429, EXCEEDED, details=["RequestsPerMinute", "RequestsPerDay"]), "for today"),
        (failure(200, "Insufficient credits.", code=402), "Add credit"),
        (failure(402, "余额不足"), "quota is used up"),
        (failure(429, "No.", {"Retry-After": "86400"}), "wait of 86400 seconds"),
        (failure(429, "No.", {"Retry-After": formatdate(time.time() + 9e4)}), "asks for a wait"),
        (failure(401, "No."), "Put an API key in"),
        (failure(404, "No such model."), "model's name"),
    ],
)
def test_hopeless_failures_stop_at_once(teacher, response, message):
    teacher.reply = lambda _: response
    with pytest.raises(EndpointError, match=message):
        complete(teacher)
    assert len(teacher.requests) == 1


def test_a_reply_that_is_no_completion_is_an_error(teacher):
    teacher.script = [(200, {"choices": []})]
    with pytest.raises(RequestError, match="no chat completion"):
        complete(teacher)


def test_an_endpoints_only_model_needs_no_name(teacher):
    assert complete(teacher, model=None).request["model"] == "paid"


@pytest.mark.parametrize(
    "response",
    [
        failure(429, EXCEEDED, details=[{"quotaId": "RequestsPerMinute"}, {"retryDelay": "0.01s"}]),
        failure(429, f"{EXCEEDED} See error-code#token-limit", code="insufficient_quota"),
        failure(429, EXCEEDED),
        failure(200, "The provider failed.", code=502),
        failure(200, "Slow down.", code=429),
        (200, {"error": "Overloaded."}),
        (200, {"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}),
    ],
)
def test_a_limit_per_minute_and_an_error_inside_a_success_are_retried(teacher, response):
    teacher.script = [response, response, 'An "error" is only a word here.']
    assert complete(teacher).message["content"].startswith("An")


def test_a_quota_that_stays_exceeded_asks_for_credit(teacher):
    teacher.reply = lambda _: failure(429, EXCEEDED)
    with pytest.raises(EndpointError, match="Add credit"):
        complete(teacher, retries=1)


def test_a_call_that_gemini_did_not_sign_gets_the_placeholder(teacher):
    signed = calling("price", name="fig")
    signed["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "real"}}
    request = {"messages": [SAID[0], signed, calling("price", name="plum")]}
    teacher.script = [failure(400, "Function call is missing a thought_signature.")]
    teacher.reply = lambda _: "done"

    async def run():
        async with Endpoint(teacher.url, "paid") as endpoint:
            return [await endpoint.complete(request) for _ in range(2)][-1]

    calls = [message["tool_calls"][0] for message in asyncio.run(run()).request["messages"][1:]]
    signatures = [call["extra_content"]["google"]["thought_signature"] for call in calls]
    assert (signatures, len(teacher.requests)) == (["real", "skip_thought_signature_validator"], 3)


ALL_THOUGHT = completion(None, "length", reasoning_content="Let me think.")


def test_a_teacher_that_only_reasons_stops_the_collection_and_names_the_setting(teacher, tmp_path):
    teacher.reply = lambda _: ALL_THOUGHT
    tasks = [{"id": str(n), "question": f"Price of fig {n}"} for n in range(5)]
    settings = [f"tasks.train={write_lines(tmp_path / 'tasks.jsonl', tasks)}"]
    settings += [f"teacher.base_url={teacher.url}", "collect.concurrency=1"]
    with pytest.raises(EndpointError, match=r"all 512 tokens .* Raise agent\.max_tokens"):
        reactune.collect(reactune.load_config(None, settings), tmp_path / "runs.jsonl")
    assert len(teacher.requests) == 1


def test_one_long_thought_fails_only_its_own_request(teacher):
    teacher.script = ["done", ALL_THOUGHT]
    with pytest.raises(RequestError, match=r"Raise agent\.max_tokens"):
        complete(teacher, times=2, limit_setting="agent.max_tokens")
    assert len(teacher.requests) == 2
