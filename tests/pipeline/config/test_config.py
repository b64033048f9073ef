import subprocess
import sys
from pathlib import Path

import pytest

import reactune
from reactune import InputError, load_config
from reactune.agent.environment import load_environment
from support import ROOT, refusal


def test_a_misspelt_key_names_the_line_and_the_fix(project):
    project.write_text("teacher:\n  model: m\n  base_ulr: x\n")
    message = refusal("run", "-c", project)
    assert f"{project}:3: unknown key teacher.base_ulr. Did you mean teacher.base_url?" in message
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("trian:\n  rank: 4", [], r"c.yaml:2: unknown key trian.rank. Did you mean train.rank"),
        ("rank: 4", [], "Did you mean train.rank"),
        ("", ["trian.rank=4"], "--set: unknown key trian.rank. Did you mean train.rank"),
        ("", ["train.rank"], "key=value"),
        ("", ["train=4"], "is a section"),
        ("train:\n  rank: lots", [], r"c.yaml:2: train.rank: .*integer"),
        ("train:\n  rank: 1\n  rank: 2", [], "c.yaml:3: train.rank is set twice"),
        ("train:\n\trank: 1", [], "c.yaml:2: this is not valid YAML"),
        ("- a", [], "c.yaml:1"),
        ("extends: c.yaml", [], "extends itself"),
        ("extends: gone.yaml", [], "gone.yaml does not exist"),
        ("teacher:\n  api_key: sk-secret", [], "Keys stay out of configs"),
        ("teacher:\n  api_key_env: sk-secret", [], "teacher.api_key_env"),
        ("teacher:\n  base_url: https://me:sk-secret@host/v1", [], "keep keys out"),
        ("teacher:\n  base_url: localhost:8000", [], "write it like"),
        ("environment:\n  tool: a.py:b", [], "c.yaml:2: .* Did you mean environment.tools"),
        ("environment:\n  tools: a.py:b", [], "c.yaml:2: .*a.py does not exist"),
        ("environment:\n  tools: broken.py:b", [], "broken.py:2: .*NameError"),
        ("environment:\n  tools: json:nothing", [], "has no function nothing"),
        ("checker:\n  name: exactly", [], "Choose exact, numeric, f1"),
        ("environment:\n  factory: reactune.examples.tables:environment", [], "environment.tables"),
    ],
)
def test_bad_settings(tmp_path, text, overrides, message):
    (tmp_path / "c.yaml").write_text(text)
    (tmp_path / "broken.py").write_text("\nundefined\n")
    with pytest.raises(InputError, match=message) as error:
        load_environment(load_config(tmp_path / "c.yaml", overrides))
    assert "sk-secret" not in str(error.value)


def test_paths_start_from_the_file_that_names_them(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "b.yaml").write_text(
        "tasks:\n  train: t.csv\ntrain:\n  rank: 4\n  alpha: 4"
    )
    (tmp_path / "c.yaml").write_text("extends: base/b.yaml\ntrain:\n  rank: 8\neval:\n")
    config = load_config(tmp_path / "c.yaml", ["tasks.test=here.csv"])
    assert (config.tasks.train, config.tasks.test) == (
        tmp_path / "base" / "t.csv",
        Path("here.csv"),
    )
    assert (config.name, config.train.rank, config.train.alpha) == ("c", 8, 4)


def test_overrides_keep_text_as_text():
    config = load_config(
        None,
        [
            "agent.instructions=Note: say yes # always",
            "teacher.model=3.10",
            "teacher.extra.reasoning_effort=low",
            "train.learning_rate=1e-4",
            "eval.arms=[base, tuned]",
            "logs.files=a.jsonl",
        ],
    )
    assert (config.agent.instructions, config.teacher.model) == ("Note: say yes # always", "3.10")
    assert (config.teacher.extra, config.train.learning_rate) == ({"reasoning_effort": "low"}, 1e-4)
    assert (config.eval.arms, config.logs.files) == (["base", "tuned"], [Path("a.jsonl")])


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.yaml")), ids=lambda p: p.name)
def test_shipped_configs_load(path):
    assert load_config(path).name == path.stem


def test_the_public_api_and_the_command_line_load_no_torch():
    code = "import sys, reactune.cli; from reactune import *; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert not any(isinstance(getattr(reactune, name), type(sys)) for name in reactune.__all__)
