"""The search, with a student whose likelihoods are written down, and last with a real one."""

import asyncio
import math
import re
from collections import Counter

import pytest

import reactune
from reactune import Environment, State, Task
from reactune.agent.loop import Agent
from reactune.llm.client import RequestError
from reactune.workflows.improve.own_lessons import choose_rehearsed
from reactune.workflows.improve.search import search
from reactune_serve.protocols.replies import Reply
from support import fruit_run, read_lines, write_lines, write_runs

DONE = {"Final Answer: Done.": 100, "Final Answer: Bye.": 50}


class Student:
    """Writes greedily. `steps` gives, for each step, the weight of each possible reply."""

    model = "student"

    def __init__(self, *steps):
        self.steps, self.openings = steps, []

    async def complete(self, request, task_id, on_retry):
        said = [m["content"] for m in request["messages"] if m["role"] == "assistant"]
        opening = said.pop() if request.get("continue_final_message") else ""
        self.openings.append(opening)
        replies = self.steps[len(said)] if len(said) < len(self.steps) else DONE
        text, chosen, others = opening, [], []
        while weights := next_tokens(replies, text):
            best, *rest = [(t, math.log(w / weights.total())) for t, w in weights.most_common()]
            text += best[0]
            chosen.append(best)
            others.append(tuple(rest))
        message = {"role": "assistant", "content": text.removeprefix(opening)}
        return Reply(message, "stop", logprobs=tuple(chosen), top_logprobs=tuple(others))


def next_tokens(replies, text):
    weights = Counter()
    for reply, weight in replies.items():
        if reply.startswith(text) and reply != text:
            weights[re.match(r"\s*\S+", reply[len(text) :])[0]] += weight
    return weights


def acting(tool, thought="", **weights):
    return {f"{thought}Action: {tool}\nAction Input: {name}": w for name, w in weights.items()}


class Cart(State):
    def __init__(self, task):
        self.items = []


def add(name: str, cart: Cart) -> str:
    cart.items.append(name)
    return "added"


def look(name: str) -> str:
    return "in stock"


def searched(student, gold, branches=12):
    def check(answer, task, cart: Cart):
        return cart.items == task.gold

    agent = Agent(Environment([add, look], check, state=Cart), write_tools=["add"])
    return asyncio.run(search(agent, student, Task("t", "Buy", gold=gold), branches))


def bought(run):
    return run.outcome, [call.arguments["name"] for call in run.calls if call.tool == "add"]


def test_the_likeliest_branch_is_tried_first_and_each_starts_with_a_fresh_state():
    student = Student(acting("add", fig=90, plum=9, yam=1), acting("add", nut=99, kiwi=0.1))
    assert bought(searched(student, ["yam", "nut"])) == ("success", ["yam", "nut"])
    assert [opening.split()[-1] for opening in student.openings if opening] == ["plum", "yam"]


def test_a_failed_branch_gives_further_branches_within_the_limit():
    steps = acting("add", fig=9, plum=1), acting("add", nut=99, kiwi=1)
    assert bought(searched(Student(*steps), ["plum", "kiwi"])) == ("success", ["plum", "kiwi"])
    assert bought(searched(Student(*steps), ["plum", "kiwi"], 2)) == ("failure", ["fig", "nut"])


def test_a_student_that_stops_too_early_is_led_on_to_a_call():
    student = Student(acting("add", fig=1), DONE | acting("add", nut=1))
    assert bought(searched(student, ["fig", "nut"])) == ("success", ["fig", "nut"])


def test_no_branch_is_spent_on_the_words_of_a_thought_or_of_an_unchecked_answer():
    first = acting("add", "Thought: Easy.\n", fig=9) | acting("add", "Thought: Hm.\n", fig=8)
    student = Student(first)
    assert searched(student, ["plum"]).outcome == "failure"
    assert not any(student.openings)


def test_a_read_with_a_result_that_was_already_followed_is_a_dead_end():
    student = Student(acting("look", fig=9, plum=8), acting("add", nut=1))
    assert searched(student, ["kiwi"]).outcome == "failure"
    assert len(student.openings) == 3 + 1


@pytest.mark.parametrize(("right", "outcome"), [("stock", "success"), ("seven", "failure")])
def test_an_answer_may_be_changed_to_what_the_run_saw_and_is_never_guessed(right, outcome):
    answers = {"Final Answer: six": 9, "Final Answer: seven": 2, "Final Answer: stock": 1}
    student = Student(acting("look", fig=1), answers)
    agent = Agent(Environment([look], lambda answer, task: answer == right))
    assert asyncio.run(search(agent, student, Task("t", "Any fig?"), 12)).outcome == outcome


def test_an_outage_is_not_counted_as_a_failed_search():
    class Down(Student):
        async def complete(self, request, task_id, on_retry):
            if request.get("continue_final_message"):
                raise RequestError("down")
            return await super().complete(request, task_id, on_retry)

    assert searched(Down(acting("add", fig=9, plum=1)), ["plum"]).outcome is None


def successes(prefix, count):
    runs = [fruit_run(f"{prefix}{n}", task_id=f"{prefix}{n}") for n in range(count)]
    for number, run in enumerate(runs):
        run.steps[0].confidence = -number
    return runs


@pytest.mark.parametrize(("found", "idle_kept"), [(0, 1), (12, 4)])
def test_runs_that_do_nothing_keep_the_share_of_their_tasks(found, idle_kept):
    idle = successes("idle", 20)
    idle_ids = {run.task_id for run in idle}
    chosen = choose_rehearsed(idle + successes("active", 4), idle_ids, found, 100, share=1)
    assert Counter(run.task_id in idle_ids for run in chosen) == {False: 4, True: idle_kept}


def test_the_least_sure_successes_are_rehearsed():
    chosen = choose_rehearsed(successes("run", 8), set(), 0, 8, share=0.25)
    assert [run.id for run in chosen] == ["run7", "run6"]


def test_with_no_teacher_a_real_student_finds_the_run_that_it_almost_wrote(project, warm_start):
    """Only the checker knows which of two fruits is meant, so one of the two attempts fails."""
    from tiny import save_tiny_model

    logged = [fruit_run("fig", "3"), fruit_run("plum", "7")]
    for run in logged:
        run.turns[0].text = "Price of it"
    write_lines("train.jsonl", [{"question": "Price of it", "id": n, "answer": n} for n in "37"])
    write_lines("dev.jsonl", [{"question": "Look it up", "answer": 3}])
    settings = [
        "teacher.base_url=null",
        f"logs.files={write_runs('log.jsonl', logged)}",
        "tasks.dev=dev.jsonl",
        "agent.instructions=Sell fruit.",
        f"train.model={save_tiny_model(project.parent / 'base', sharpness=4)}",
        "train.learning_rate=0.005",
        "train.epochs=100",
        "serve.engine=embedded",
        "agent.max_tokens=48",
        "eval.arms=tuned",
        "improve.rounds=1",
        "improve.preference=dpo",
    ]
    (record,) = reactune.run(reactune.load_config(project, settings))["rounds"]
    assert (record["attempts"]["successes"], record["lessons"]) == (1, {"found": 1, "rehearsed": 1})
    (found,) = reactune.read_trajectories("runs/fruit/rounds/1/found.jsonl")
    assert found.answer == found.calls[0].observation == found.task_id
    (pair,) = read_lines("runs/fruit/rounds/1/pairs.jsonl")
    fruit = found.calls[0].arguments["name"]
    assert fruit in pair["messages"][-1]["content"] and fruit not in pair["rejected"]["content"]

    with pytest.raises(reactune.InputError, match=r"another prompt.*agent\.instructions"):
        reactune.improve(reactune.load_config(project, [*settings, "agent.instructions=Be rude."]))
