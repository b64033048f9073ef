"""Defines the training job that the launcher passes to the training process."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel

from reactune_serve.model.manifest import AgentProfile, Recipe
from reactune_train.settings import TrainSettings

_RECIPE_HASH_LENGTH = 12


class Job(BaseModel):
    """Says what to train on, with which settings, and where to write the model folder."""

    examples: Path
    output: Path
    settings: TrainSettings
    agent: AgentProfile = AgentProfile()
    recipe: Recipe = Recipe()
    """The settings and the hashes of the data: all that decides the weights."""

    @property
    def checkpoints(self) -> Path:
        """Return the folder for the job's checkpoints.

        Each recipe has its own folder, so that a job never resumes from another recipe's weights.
        """
        recipe = json.dumps(self.recipe.model_dump(exclude_none=True), sort_keys=True)
        recipe_hash = hashlib.sha256(recipe.encode()).hexdigest()[:_RECIPE_HASH_LENGTH]
        return self.output.with_name(f"{self.output.name}-checkpoints") / recipe_hash
