"""Compares a round of corrections with an equally long training on plain teacher runs.

It also measures what DPO adds to the round. It needs a work folder of the tables example in which
one round is done. The teacher is the reference script, and every student is evaluated on dev.
"""

import argparse
import json
from pathlib import Path

import reactune
from reactune.config.workdir import Workdir
from reactune.evaluation.arms import student_arm
from reactune.evaluation.evaluator import Evaluator
from reactune.evaluation.gate import compare
from reactune.evaluation.held_out import choose_eval_mode
from reactune.evaluation.metrics import summarise_outcomes
from reactune.workflows.improve.pairs import write_pairs
from reactune_serve.engines.choice import choose_engine
from reactune_serve.model.folder import ModelFolder
from reactune_train import launch

CONFIG = Path(__file__).parents[1] / "benchmarks" / "tables-react.yaml"


def further(config: reactune.Config, work: Workdir, start: Path, **changes: object) -> None:
    """Continue training the model in `start` on the examples of `work`."""
    recipe = config.train.model_copy(update={"start_from": start, "dev_share": 0} | changes)
    launch.train(work.examples, work.model, recipe, ModelFolder.open(start).manifest.agent)


def plain_traces(config: reactune.Config, work: Workdir, output: Workdir) -> None:
    """Train the first student on new teacher runs, with the round's time and learning rate."""
    first, corrected = (ModelFolder.open(work.round(n).model).manifest for n in (0, 1))
    seconds_a_run = first.training.seconds / first.training.examples
    count, seen = round(corrected.training.seconds / seconds_a_run), config.collect.limit
    more = config.model_copy(deep=True)
    more.collect.limit = (seen or 0) + count
    reactune.collect(more, output.collected)
    old = reactune.read_tasks(str(config.tasks.train))[:seen]
    held_out = [reactune.Task(task.id, task.question) for task in old]
    reactune.curate(output.collected, output.curated, config, held_out)
    reactune.format_runs(output.curated, output.examples, config)
    rate = corrected.recipe.settings["learning_rate"]
    further(config, output, work.round(0).model, learning_rate=rate)


def preference(config: reactune.Config, work: Workdir, output: Workdir) -> None:
    """Train the round's student with DPO, on pairs made from the round's corrections."""
    agent = ModelFolder.open(work.round(1).model).manifest.agent
    write_pairs(work.round(1).curated, output.examples, config, agent)
    rate = config.improve.preference_learning_rate
    further(config, output, work.round(1).model, method="dpo", learning_rate=rate, epochs=1)


def main() -> None:
    """Train the chosen variants, and print the figures of every student on dev."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--config", type=Path, default=CONFIG, help="the work folder's config")
    parser.add_argument("--only", nargs="+", choices=["plain", "dpo"], default=["plain", "dpo"])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    config = reactune.load_config(args.config, args.set)
    print(json.dumps({"engine": choose_engine(config.serve).name}), flush=True)
    work = Workdir(config, args.workdir)
    models = {"corrections": work.round(1).model, "first": work.round(0).model}
    for name in args.only:
        output = Workdir(config, work.path / "variants" / name)
        {"plain": plain_traces, "dpo": preference}[name](config, work, output)
        models[name] = output.model
    dev, runs = choose_eval_mode(config, work, "dev"), {}
    with Evaluator(config, work) as evaluator:
        for name, path in models.items():
            folder = ModelFolder.open(path)
            training = folder.manifest.training.model_dump()
            runs[name] = evaluator.play(student_arm(config, folder), dev)
            figures = {key: training[key] for key in ("examples", "seconds", "tokens_computed")}
            figures |= summarise_outcomes(runs[name])
            figures["against_corrections"] = compare(runs[name], runs["corrections"])
            print(json.dumps({name: figures}), flush=True)


if __name__ == "__main__":
    main()
