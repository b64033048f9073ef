import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune import InputError, read_trajectories
from reactune.core.delta import apply_delta, make_delta
from reactune.core.trajectory import Exchange, Step
from reactune_serve.protocols.usage import Usage
from support import fruit_run, write_lines, write_runs

values = st.recursive(
    st.sampled_from([None, True, 1, 1.0]) | st.text("ab", max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=8,
)


@given(values, values)
def test_a_delta_gives_the_new_value_exactly(old, new):
    stored = json.loads(json.dumps(make_delta(old, new)))
    assert json.dumps(apply_delta(old, stored)) == json.dumps(new)


def growing_list(lines):
    return {"model": "m", "messages": [{"role": "user", "content": line} for line in lines]}


def growing_prompt(lines):
    return growing_list(["system", "\n".join(lines) + "\n(a closing reminder)"])


@pytest.mark.parametrize("shape", [growing_list, growing_prompt])
def test_200_steps_take_linear_space_and_come_back_exactly(tmp_path, shape):
    def stored(count):
        lines = [f"Observation {i:03d}: " + "x" * 100 for i in range(count)]
        requests = [shape(lines[: i + 1]) for i in range(count)]
        deltas = map(make_delta, [{}, *requests], requests)
        steps = [Step(exchange=Exchange(request_delta=d, reply={"content": None})) for d in deltas]
        path = write_runs(tmp_path / "run.jsonl", [fruit_run(turns=steps)])
        (run,) = read_trajectories(path)
        assert list(run.exchanges()) == [(request, {"content": None}) for request in requests]
        return path.stat().st_size

    assert stored(200) < 2.05 * stored(100)


@pytest.mark.parametrize("outcome", ["success", "unverified", None])
def test_a_run_is_stored_whole_and_greppable(tmp_path, outcome):
    run = fruit_run("桃\u2028", outcome=outcome)
    path = write_runs(tmp_path / "runs.jsonl", [run])
    assert list(read_trajectories(path)) == [run]
    assert "桃" in path.read_text(encoding="utf-8")


def test_unknown_usage_is_not_zero():
    run = fruit_run()
    run.steps[0].usage = Usage(prompt_tokens=5, completion_tokens=1)
    assert run.usage is None
    run.steps[1].usage = Usage(prompt_tokens=7, completion_tokens=2)
    assert run.usage == Usage(prompt_tokens=12, completion_tokens=3)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"version": 2, "turns": []}, "Upgrade Reactune"),
        ({"messages": []}, "reactune import"),
        ({"version": 1, "turns": []}, "id: Field required"),
    ],
)
def test_other_files_are_refused_with_the_fix(tmp_path, record, message):
    with pytest.raises(InputError, match=rf"runs.jsonl:1: .*{message}"):
        list(read_trajectories(write_lines(tmp_path / "runs.jsonl", [record])))
