"""Single runs that are saved at every step, so that they can wait for a person or a restart."""
