"""The operand of `$regex`. RE2 never backtracks, so its time goes at worst by text × pattern."""

from typing import Any, NamedTuple

import re2

from nearkit.filters.payloads import Flaw, plain
from nearkit.kernels.attempts import before_long_work
from nearkit.kernels.pacing import checkpoint
from nearkit_client.errors import shown

MOST_INSTRUCTIONS = 5000
_FLAGS = frozenset("ims")
_OPTIONS = re2.Options()
_OPTIONS.log_errors, _OPTIONS.max_mem = False, 1 << 20  # so that compiling a huge pattern ends early


class Pattern(NamedTuple):
    text: str  # with its options, as RE2's flags
    instructions: int  # in its compiled form


def read_pattern(pattern: Any, options: Any) -> Pattern:
    """Raises `Flaw`."""
    if not isinstance(pattern, str):
        raise Flaw("must be a string")
    if not isinstance(options, str) or not _FLAGS.issuperset(options):
        raise Flaw('its $options must be a string of the letters i, m and s, as in "i"')
    if len(pattern) > MOST_INSTRUCTIONS:
        raise Flaw(f"is too long; the limit on a pattern is {MOST_INSTRUCTIONS:,} characters")
    before_long_work()
    checkpoint()
    text = (f"(?{''.join(sorted(set(options)))})" if options else "") + plain(pattern)
    try:
        instructions = re2.compile(text, _OPTIONS).programsize
    except re2.error as error:
        reason = shown(error.args[0].decode(errors="replace"))
        raise Flaw(
            f"is not a pattern that RE2 takes: {reason}. RE2 has no lookaround and no backreferences"
        ) from None
    if instructions > MOST_INSTRUCTIONS:
        raise Flaw(
            f"is too large: it compiles to {instructions:,} instructions, and the limit is "
            f"{MOST_INSTRUCTIONS:,}. Repeat with + or * in place of a count"
        )
    return Pattern(text, instructions)
