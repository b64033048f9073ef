"""Every process that a test starts runs this. Collecting garbage is a seventh of torch's import."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
