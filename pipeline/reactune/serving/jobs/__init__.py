"""A job is a run that is saved at every step, so that it can wait for a person or a restart."""
