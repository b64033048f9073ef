"""The base class of what an environment's tools change."""


class State:
    """Holds what tools read and write in one run, such as a calendar or a test database.

    Each run gets a new one. A tool or a checker receives it through a parameter that is annotated
    with a subclass. The same calls on a new state must give the same results.
    """

    def close(self) -> None:
        """Release what the state holds. This is called when its run has been checked."""
