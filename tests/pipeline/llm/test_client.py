import asyncio
import time
from email.utils import formatdate

import pytest

from reactune.llm.client import Endpoint, EndpointError, RequestError
from support import completion, failure

SAID = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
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
