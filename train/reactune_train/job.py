"""One training job, as the process that runs it is told of it."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel

from reactune_serve.model.manifest import AgentProfile, Recipe
from reactune_train.settings import TrainSettings


class Job(BaseModel):
    examples: Path
    output: Path
    settings: TrainSettings
    agent: AgentProfile = AgentProfile()
    recipe: Recipe = Recipe()
    """The settings and the hashes of the data: all that decides the weights."""

    @property
    def checkpoints(self) -> Path:
        """Each recipe has its own, so that a changed one never resumes another's."""
        recipe = json.dumps(self.recipe.model_dump(exclude_none=True), sort_keys=True)
        key = hashlib.sha256(recipe.encode()).hexdigest()[:12]
        return self.output.with_name(f"{self.output.name}-checkpoints") / key
