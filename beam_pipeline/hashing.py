"""Hashes that are the same in every process and on every machine."""

import hashlib

HASH_BITS = 63


def digest(*values: object, content: bytes = b"") -> str:
    """32 hex digits from plain values. `content` is hashed as it is, which is much faster than spelling it out."""
    return hashlib.sha256(ascii(values).encode() + content).hexdigest()[:32]


def number(*values: object) -> int:
    """Uniform over HASH_BITS bits."""
    return int(digest(*values), 16) >> (128 - HASH_BITS)
