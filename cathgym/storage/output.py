"""Writes that never leave half a file. `claims` says which names may be written, and `folders` holds a run's."""

import io
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cathgym.errors import UserError
from cathgym.storage.marks import mark

DRAFT = ".draft-"  # begins the name of what is still being written


class WriteError(UserError, OSError):
    """The disk is full, or a folder is read-only. It is no fault of the user's code or settings."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Names `path` in the message when a write fails."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        shown = Path(*(part for part in path.parts if not part.startswith(DRAFT)))
        raise WriteError(f"cannot write {shown}: {error.strerror or error}") from error


def settle(draft: Path, path: Path) -> None:
    """Gives a finished draft its name."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())  # a network disk may report only now that it is full
    draft.replace(path)


def draft_prefix(path: Path) -> str:
    """The name itself might be too long to add to."""
    return f"{DRAFT}{zlib.crc32(os.fsencode(path.name)):08x}-"


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a new, hidden name beside `path`. What still has that name afterwards is removed."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{draft_prefix(path)}{secrets.token_hex(6)}{path.suffix}")
    try:
        yield draft
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def replacing(path: Path, kind: str | None = None) -> Iterator[Path]:
    """Yields a name to write to, which becomes `path` only if the block succeeds.

    A picture or video is marked as of `kind`, so that `check_output` lets the same command replace it later.
    """
    with drafting(path) as draft, writing_to(path):
        yield draft
        if kind:
            mark(draft, kind)
        settle(draft, path)


def write_whole(path: Path, content: str | bytes, kind: str | None = None) -> None:
    with replacing(path, kind) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_figure(path: Path, figure: Any, kind: str | None = None, **options: Any) -> None:
    """A matplotlib figure. It is drawn in memory, since a PDF that fails halfway hides the cause."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format=path.suffix[1:].lower(), **options)
    write_whole(path, drawn.getvalue(), kind)


@contextmanager
def stderr_discarded() -> Iterator[None]:
    """For libraries that print their complaints from C, past any Python setting."""
    stderr = 2
    kept = os.dup(stderr)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stderr)
        yield
    finally:
        os.dup2(kept, stderr)
        os.close(kept)
