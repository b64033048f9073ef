"""One training job, as the process that runs it is told of it."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from reactune_train.settings import TrainSettings


class Job(BaseModel):
    examples: Path
    output: Path
    settings: TrainSettings
    agent: dict[str, Any] = {}
    recipe: dict[str, Any] = {}
    """The settings and the hashes of the data: all that decides the weights."""

    @property
    def checkpoints(self) -> Path:
        """Each recipe has its own, so that a changed one never resumes another's."""
        key = hashlib.sha256(json.dumps(self.recipe, sort_keys=True).encode()).hexdigest()[:12]
        return self.output.with_name(f"{self.output.name}-checkpoints") / key
