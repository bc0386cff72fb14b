"""Sets up a worker process on import. Only a local build's workers import it, after loading Beam."""

import gc

from beam_pipeline.files.beam_internals import cache_look_ups
from beam_pipeline.garbage import collect_seldom

cache_look_ups()
# Beam's objects last as long as the process. Scanning them would add a third of a second to every full collection.
gc.freeze()
collect_seldom()
