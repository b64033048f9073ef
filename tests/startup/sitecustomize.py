"""Every process that a test starts runs this first. It only makes those processes start sooner."""

import atexit
import gc
import os

# Collecting garbage is a seventh of torch's import.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

if any(name.startswith("REACTUNE_TEST_WARM_") for name in os.environ):
    import warm_start

    warm_start.hand_over()
