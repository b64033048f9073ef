"""The layers are held by import-linter. This holds what it cannot: how many there are."""

import pkgutil

import reactune


def test_the_top_level_has_at_most_22_modules_and_packages():
    names = [module.name for module in pkgutil.iter_modules(reactune.__path__)]
    assert "cli" in names
    assert len([*names, "__init__"]) <= 22, names


def test_no_module_shadows_a_public_name():
    names = {module.name for module in pkgutil.iter_modules(reactune.__path__)}
    assert names.isdisjoint(reactune.__all__)
