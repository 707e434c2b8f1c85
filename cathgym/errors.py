"""The exception that tells a user's mistake from a fault of ours."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input, a bad setting or a failure in the user's own code. Its message is one line that names the cause."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name; empty if none is like it."""
    return "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, list(known), 1))
