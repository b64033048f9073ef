"""The training process: `python -m reactune_train.worker JOB.json`."""

import os
import re
import sys
from pathlib import Path

from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError, ReactuneError
from reactune_train.job import Job

ERROR_FILE = "error.txt"


def main(job_file: Path) -> int:
    import torch
    from safetensors import SafetensorError

    from reactune_train.fit import fit

    try:
        fit(Job.model_validate_json(job_file.read_bytes()))
    except (ReactuneError, OSError, SafetensorError, torch.OutOfMemoryError) as error:
        message = str(error)
        if isinstance(error, torch.OutOfMemoryError):
            message = (
                "The GPU ran out of memory. Lower train.pack_tokens, or set train.quantize=4bit."
            )
        elif re.search(r"No space left|File too large|quota exceeded", message):
            message = f"The model cannot be saved ({message}). Free some space, then run again."
        name = "input-" if isinstance(error, InputError) else ""
        write_text(job_file.with_name(name + ERROR_FILE), message)
        # The launcher reports the message. A failing status would make torchrun print a traceback,
        # but it is also what ends the other ranks, which only bad input stops by itself.
        return int("RANK" in os.environ and not name)
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
