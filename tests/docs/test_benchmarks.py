"""Checks that the scripts which no test runs use only names that our packages have.

Both sides are read as syntax trees, so no script runs and torch is not imported.
"""

import ast
from functools import cache
from pathlib import Path

import pytest

from support import ROOT

SOURCE_FOLDERS = {"reactune": "pipeline", "reactune_train": "train", "reactune_serve": "serve"}
SCRIPTS = [*sorted(ROOT.glob("benchmarks/*.py")), ROOT / "tests" / "freeze.py"]


def find_module(name: str) -> Path | None:
    """Return the file of one of our modules, or None if `name` is not one."""
    parts = name.split(".")
    path = ROOT.joinpath(SOURCE_FOLDERS[parts[0]], *parts)
    files = (path / "__init__.py", path.with_suffix(".py"))
    return next((file for file in files if file.is_file()), None)


def bound_names(node: ast.AST) -> set[str]:
    """Return the names that a module's statements bind, also inside `if` and `try`."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    if isinstance(node, ast.comprehension):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in bound_names(child)}


@cache
def exists(name: str) -> bool:
    """Return whether a dotted name is one of our modules, or a name in one."""
    if find_module(name):
        return True
    module, _, member = name.rpartition(".")
    file = find_module(module)
    return file is not None and member in bound_names(ast.parse(file.read_bytes()))


def missing_names(source: str) -> list[str]:
    """Return our names that a script imports, or reads from an imported module, but we lack."""
    nodes = list(ast.walk(ast.parse(source)))
    used = set()
    imported = {}  # This maps each local name to the dotted name that it stands for.
    for node in nodes:
        if isinstance(node, ast.Import):
            used.update(alias.name for alias in node.names)
            imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                used.add(f"{node.module}.{alias.name}")
                imported[alias.asname or alias.name] = f"{node.module}.{alias.name}"
    ours = {name for name in used if name.partition(".")[0] in SOURCE_FOLDERS}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = imported.get(node.value.id)
            if module in ours and find_module(module):
                ours.add(f"{module}.{node.attr}")
    return sorted(name for name in ours if not exists(name))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_uses_only_names_that_exist(script):
    assert missing_names(script.read_text("utf-8")) == []


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ("import reactune_serve.gone", "reactune_serve.gone"),
        ("from reactune.gone import Task", "reactune.gone.Task"),
        ("from reactune_train.fit import build_trainer, gone", "reactune_train.fit.gone"),
        ("def main():\n    from reactune import Task, gone", "reactune.gone"),
        ("import reactune\nreactune.gone(reactune.run)", "reactune.gone"),
        ("from reactune_train import launch as it\nit.gone()", "reactune_train.launch.gone"),
    ],
)
def test_a_missing_name_is_found(source, missing):
    assert missing_names(source) == [missing]
