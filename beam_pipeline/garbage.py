"""The job's setting for Python's garbage collector."""

import gc


def collect_seldom() -> None:
    """Beam, TensorFlow and a shard's labels make millions of lasting objects. Scanning them often costs seconds."""
    gc.set_threshold(100_000)
