"""Text, lines and numbers, as people's editors and spreadsheets save them."""

import math
import re
import reprlib
from collections.abc import Iterator

import charset_normalizer

from beam_pipeline import storage
from beam_pipeline.sources import limits
from beam_pipeline.sources.limits import Unreadable

# Left to choose among all code pages, the library guesses wildly on a short file with one accent.
# Among these three, which bytes are valid decides, so its weighing of the text is turned down to one character.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

_short = reprlib.Repr()
_short.maxstring = 120
quoted = _short.repr


def decode(content: bytes) -> str:
    best = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=10, steps=1, chunk_size=1).best()
    if best is None:
        raise Unreadable("it is not text in UTF-8, UTF-16 or Windows-1252")
    return str(best)


def read_text(file: storage.File, limit: int) -> str:
    limits.check_size(file, limit)
    return decode(storage.read(file.path))


def raw_lines(text: str) -> Iterator[str]:
    """Each line with its ending, one at a time, since a list of them would triple a large file's memory."""
    return (line[0] for line in _LINE.finditer(text))


def lines(text: str) -> Iterator[tuple[str, str]]:
    """The place and stripped text of each line that is neither blank nor a comment."""
    for count, line in enumerate(raw_lines(text), 1):
        # Files that were joined end to end have byte order marks in the middle.
        line = line.strip().strip("\ufeff\x1a")
        if line.strip(",; \t") and not line.startswith("# "):
            yield f"line {count}", line


def number(value: object, what: str) -> float:
    """A number from text or JSON. `nan` and `inf` pass, for the job to judge."""
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        pass
    if value is None or not str(value).strip():
        raise Unreadable(f"{what} is missing")
    written = str(value).strip().replace("\N{MINUS SIGN}", "-")
    if _THOUSANDS.fullmatch(written):
        raise Unreadable(f"{what} is {written!r}, whose comma may mark decimals or thousands; write it without one")
    try:
        if isinstance(value, str):
            return float(written.replace(",", "."))
    except ValueError:
        pass
    raise Unreadable(f"{what} is {quoted(value)}, not a number")


def is_number(value: object) -> bool:
    try:
        number(value, "")
    except Unreadable:
        return False
    return True


def flag(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def declared_size(height: object, width: object) -> tuple[int, int] | None:
    """The size that labels state, or None if it is absent, 0 or nonsense, so that the decoded size is used."""
    try:
        rows, columns = number(height, "height"), number(width, "width")
    except Unreadable:
        return None
    return (round(rows), round(columns)) if 1 <= rows < math.inf and 1 <= columns < math.inf else None


def class_name(value: object) -> str:
    name = str(value).rstrip("\0").strip() if isinstance(value, str | int | float) else ""
    if not name:
        raise Unreadable("it has no class name")
    return name if name.isascii() else name.encode(errors="replace").decode()  # JSON can spell half a character
