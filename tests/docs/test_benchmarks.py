"""Checks that the scripts which no test runs use only names that our packages have,
and give our functions the arguments that they take.

Both sides are read as syntax trees, so no script runs and torch is not imported.
"""

import ast
import inspect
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


def signature(name: str) -> inspect.Signature | None:
    """Return the signature of a function that is defined under a dotted name, without its types."""
    module, _, member = name.rpartition(".")
    file = find_module(module)
    for node in ast.parse(file.read_bytes()).body if file else []:
        if isinstance(node, ast.FunctionDef) and node.name == member:
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            blank = ast.Constant(None)
            node.args.defaults = [blank for _ in node.args.defaults]
            node.args.kw_defaults = [default and blank for default in node.args.kw_defaults]
            return inspect.signature(eval(f"lambda {ast.unparse(node.args)}: None"))
    return None


def our_imports(nodes: list[ast.AST]) -> list[tuple[str, str]]:
    """Return each name that a script imports from our packages, with the dotted name behind it."""
    imports = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imports += [(alias.asname or alias.name, prefix + alias.name) for alias in node.names]
    return [(local, name) for local, name in imports if name.partition(".")[0] in SOURCE_FOLDERS]


def wrong_calls(source: str) -> list[str]:
    """Return the calls in a script whose arguments do not fit our function."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = dict(our_imports(nodes))
    wrong = []
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        first, dot, rest = ast.unparse(call.func).partition(".")
        keywords = dict.fromkeys(keyword.arg for keyword in call.keywords)
        is_unpacked = None in keywords or any(isinstance(arg, ast.Starred) for arg in call.args)
        if first not in imported or is_unpacked:
            continue
        if expected := signature(imported[first] + dot + rest):
            try:
                expected.bind(*call.args, **keywords)
            except TypeError:
                wrong.append(ast.unparse(call))
    return wrong


def missing_names(source: str) -> list[str]:
    """Return our names that a script imports, or reads from an imported module, but we lack."""
    nodes = list(ast.walk(ast.parse(source)))
    imports = our_imports(nodes)
    imported, ours = dict(imports), {name for _, name in imports}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = imported.get(node.value.id)
            if module in ours and find_module(module):
                ours.add(f"{module}.{node.attr}")
    return sorted(name for name in ours if not exists(name))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_fits_our_packages(script):
    assert missing_names(script.read_text("utf-8")) == []
    assert wrong_calls(script.read_text("utf-8")) == []


@pytest.mark.parametrize("call", ["note()", "note('a', 'b')", "progress.meter('a', 1, gone=2)"])
def test_a_wrong_call_is_found(call):
    imports = "from reactune_serve.base import progress\n"
    imports += "from reactune_serve.base.progress import note\n"
    assert wrong_calls(f"{imports}note('a'); progress.meter('a', total=1); {call}") == [call]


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
