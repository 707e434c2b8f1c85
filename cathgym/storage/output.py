"""Writes that never leave half a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cathgym.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def growing(path: Path) -> Iterator[Path]:
    """A name to write to bit by bit. An earlier file stays until the block succeeds, with the new part beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise UserError(f"{path} is a folder: give a file's name")
    draft = path.with_name(f"{path.stem}.partial{path.suffix}") if path.is_file() else path
    yield draft
    if draft != path and draft.exists():
        draft.replace(path)
