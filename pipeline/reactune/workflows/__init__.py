"""Commands that join several stages, such as `run`, `improve` and `promote`."""
