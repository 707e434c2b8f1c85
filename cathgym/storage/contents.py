"""Digests of a run's inputs, so that results from other inputs are never taken for its own."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from cathgym.errors import UserError

DIGITS = 16


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]


def files_digest(paths: Iterable[Path]) -> str:
    """By contents and order, wherever they lie."""
    return hashlib.sha256("".join(map(file_digest, paths)).encode()).hexdigest()[:DIGITS]


def refuse_changed(earlier: Mapping[str, str], now: Mapping[str, str], out: Path, what: str) -> None:
    """Both hold a digest for each input. One that `earlier` lacks was not recorded then, and passes."""
    for name, digest in earlier.items():
        if now.get(name) != digest:
            raise UserError(f"{out} holds another {what}, since the {name} has changed: choose another --out")
