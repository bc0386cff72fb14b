"""A build with nothing to do, and an update of 1% of the images, against the first build. Each is made once."""

import shutil
from functools import partial

from benchmarks.corpus import Corpus, rewrite_one_percent
from benchmarks.measure import python, share_row, timed
from benchmarks.textbook import bare_copy

FEW, MANY = 100, 25_000


def run(corpus: Corpus, _rounds: int) -> None:
    few, many = (corpus.source(f"updated-{count}", corpus.cycle(count)) for count in (FEW, MANY))
    out, build = corpus.scratch / "updated-out", partial(python, "-m", "beam_pipeline", "build")
    start_up = timed(partial(build, few, corpus.scratch / "updated-few"))
    first, unchanged = (timed(partial(build, many, out)) for _ in range(2))
    share_row(f"A build of {MANY:,} images with nothing to do, against their first build", unchanged, first)
    whole = first.beyond(start_up)

    rewrite_one_percent(many)
    update = timed(partial(build, many, out)).beyond(start_up)
    share_row(f"An update of 1% of {MANY:,} images against their build, start-up apart", update, whole)
    copy = timed(partial(bare_copy, out))
    share_row("The floor: copying and hashing those shards and nothing else, against the same", copy, whole)
    shutil.rmtree(out)
