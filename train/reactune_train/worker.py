"""Runs as the training process: `python -m reactune_train.worker JOB.json`.

It passes an expected error to the launcher as a file in the folder of `JOB.json`.
"""

import os
import re
import sys
from pathlib import Path

from reactune_serve.base.atomic import write_text
from reactune_serve.base.errors import InputError, ReactuneError
from reactune_train.job import Job

ERROR_FILE = "error.txt"
INPUT_ERROR_FILE = "input-error.txt"

_DISK_FULL = re.compile(r"No space left|File too large|quota exceeded")


def main(job_file: Path) -> int:
    """Run the job in `job_file`, and return the exit status of this process."""
    import torch
    from safetensors import SafetensorError

    from reactune_train.fit import fit

    try:
        fit(Job.model_validate_json(job_file.read_bytes()))
    except torch.OutOfMemoryError:
        message = (
            "The GPU ran out of memory. Lower train.pack_tokens and train.max_run_tokens, or set "
            "train.quantize=4bit."
        )
        return _report_error(job_file, message, is_bad_input=False)
    except (ReactuneError, OSError, SafetensorError) as error:
        message = str(error)
        if _DISK_FULL.search(message):
            message = f"The model cannot be saved ({message}). Free some space, then run again."
        return _report_error(job_file, message, is_bad_input=isinstance(error, InputError))
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    return 0


def _report_error(job_file: Path, message: str, *, is_bad_input: bool) -> int:
    """Leave the message for the launcher to show, and return the exit status.

    A failing status makes torchrun print a traceback, so it is used only where it is needed to end
    the other ranks. Bad input stops every rank by itself.
    """
    if is_bad_input:
        write_text(job_file.with_name(INPUT_ERROR_FILE), message)
        return 0
    write_text(job_file.with_name(ERROR_FILE), message)
    if "RANK" in os.environ:  # torchrun started this process.
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
