"""The limit on the lists and objects in a body: parsed, each takes up to 40 times the size of its text."""

import numpy as np

MOST_CONTAINERS = 4_000_000
CROWDED = f"has over {MOST_CONTAINERS:,} JSON lists and objects, which is the limit; send packed arrays"
_PIECE_BYTES = 1 << 18


def _pieces(text: bytes) -> list[np.ndarray]:
    return np.split(np.frombuffer(text, np.uint8), range(_PIECE_BYTES, len(text), _PIECE_BYTES))


def _openers(piece: np.ndarray) -> np.ndarray:
    return (piece | 0x20) == ord("{")  # "[" differs only in that bit


def is_crowded(body: bytes) -> bool:
    if len(body) <= MOST_CONTAINERS:
        return False
    if sum(np.count_nonzero(_openers(piece)) for piece in _pieces(body)) <= MOST_CONTAINERS:
        return False
    # Count again, leaving out strings. With the escapes gone, each quote opens or closes one.
    count, in_string = 0, False
    for piece in _pieces(body.replace(b"\\\\", b"").replace(b'\\"', b"")):
        quoted = np.logical_xor.accumulate(piece == ord('"')) ^ in_string
        count += int(np.count_nonzero(_openers(piece) & ~quoted))
        in_string = bool(quoted[-1])
    return count > MOST_CONTAINERS
