"""Words for messages: plurals, and suggestions for a misspelt name."""

import difflib
from collections.abc import Iterable


def counted(count: int, one: str, several: str = "") -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name; empty if there is none at all."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    closest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0)
    return f"Did you mean {by_lower_case[closest[0]]}?" if closest else ""
