"""Running a teacher on tasks and keeping every run."""
