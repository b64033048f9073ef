"""Names the models that have learnt from some runs. Weights cannot be made to forget."""

from collections.abc import Collection, Iterable
from pathlib import Path

from reactune_serve.base.errors import InputError
from reactune_serve.model.folder import ModelFolder


def find_trained_models(
    paths: Iterable[Path], run_ids: Collection[str], example_hashes: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return the models that were trained on the runs, and those for which that is not known.

    `example_hashes` has the hash of each file that held one of them. A model that was trained
    further from such a model counts too.
    """
    trained: list[ModelFolder] = []
    unknown: list[str] = []
    others: list[ModelFolder] = []
    for path in paths:
        try:
            model = ModelFolder.open(path)
            ids = model.trained_ids()
        except InputError:
            unknown.append(str(path))
            continue
        has_run = ids is not None and not ids.isdisjoint(run_ids)
        if has_run or model.manifest.recipe.data.get("examples") in example_hashes:
            trained.append(model)
        else:
            others.append(model)
    for parent in trained:  # The list grows, so that children of children are found too.
        weights = parent.manifest.weights_hash
        heirs = [
            m for m in others if weights in (m.manifest.recipe.parent, m.manifest.weights_hash)
        ]
        others = [model for model in others if model not in heirs]
        trained.extend(heirs)
    unknown += [str(model.path) for model in others if model.trained_ids() is None]
    return sorted(str(model.path) for model in trained), sorted(unknown)
