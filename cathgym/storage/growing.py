"""A text file that grows line by line, and is worth having even if it stops early."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from cathgym.storage.claims import Inputs, Kind, free_name
from cathgym.storage.folders import locked_file
from cathgym.storage.output import settle, writing_to

PARTIAL = ".partial"


def unfinished_name(path: Path, kind: Kind, inputs: Inputs) -> Path:
    """Where a part of an output goes: beside an earlier file, or else under the output's own name."""
    return free_name(path, PARTIAL, kind, inputs) if path.is_file() and path.stat().st_size else path


class Lines:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self.path = file, path
        self._whole_bytes = 0

    def write(self, lines: str) -> None:
        """A failed write leaves no half line, which could be read as another number."""
        data = left = lines.encode()
        with writing_to(self.path):
            try:
                while left:
                    left = left[self._file.write(left) :]
            except OSError:
                if self.path.is_file():
                    self._file.truncate(self._whole_bytes)
                raise
        self._whole_bytes += len(data)


@contextmanager
def growing(path: Path, kind: Kind, inputs: Inputs) -> Iterator[Lines]:
    """An earlier file stays until the block succeeds. `path` may also be a pipe or a device."""
    with ExitStack() as stack:
        draft = path
        if not is_stream(path):
            stack.enter_context(locked_file(path))
            draft = unfinished_name(path, kind, inputs)
        with writing_to(path):
            if draft != path:
                draft.unlink(missing_ok=True)  # an earlier part may have a second name, under which it must stay
            file = draft.open("wb", buffering=0)
        with file:
            yield Lines(file, draft)
        if draft != path:
            with writing_to(path):
                settle(draft, path)


def is_stream(path: Path) -> bool:
    """Such as /dev/null, a named pipe, or /dev/stdout wherever that leads."""
    return path.is_char_device() or path.is_fifo() or path.parent in (Path("/dev"), Path("/dev/fd"))
