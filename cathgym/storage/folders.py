"""A run's folder: one command holds it at a time, and files that belong together arrive together."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cathgym.errors import UserError
from cathgym.storage.manifest import MANIFEST
from cathgym.storage.output import DRAFT, draft_prefix, writing_to

LOCK = ".cathgym-lock"
FILLING, FILLED = f"{DRAFT}filling", f"{DRAFT}filled"  # folders: files still being written, and a whole set of them


@contextmanager
def _holding(path: Path, lock_file: Path) -> Iterator[None]:
    """Keeps other commands from `path`. The operating system frees the lock when its process dies."""
    lock = FileLock(lock_file, timeout=0)
    with writing_to(path):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            lock.acquire()
    if not lock.is_locked:
        raise UserError(f"{path} is in use by another command: wait for it, or choose another --out")
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file, and there filelock does it afterwards
            lock_file.unlink()
        lock.release()


@contextmanager
def locked_file(path: Path) -> Iterator[None]:
    """For a file that takes long to write. What a killed writer left of it is cleared away."""
    prefix = draft_prefix(path)
    with _holding(path, path.with_name(f"{prefix}lock")):
        for draft in path.parent.glob(f"{prefix}*.*"):
            draft.unlink()
        yield


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the folder and holds it. If the block leaves a new folder empty, it goes again."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file: --out takes a folder")
    is_new = not folder.exists()
    try:
        with _holding(folder, folder / LOCK):
            _move_in(folder)  # the last holder may have been killed in the middle of it
            yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def refuse_other_files(folder: Path, ours: tuple[str, ...] = ()) -> None:
    """A new run needs a folder that is empty, but for the names in `ours` and what a killed start left."""
    for path in sorted(folder.iterdir()):
        if path.name not in (LOCK, *ours) and not path.name.startswith(DRAFT):
            raise UserError(f"{folder} is not empty, as it holds {path.name}: choose another --out")


@contextmanager
def new_folder(folder: Path) -> Iterator[None]:
    """Holds a folder for a command that has nothing to resume from."""
    with locked(folder):
        refuse_other_files(folder)
        yield


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to write in. All its files then move to `folder`, which must be `locked`, or none does."""
    draft = folder / FILLING
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with writing_to(folder):
            draft.mkdir()
        yield draft
        draft.rename(folder / FILLED)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _move_in(folder)


def _move_in(folder: Path) -> None:
    filled = folder / FILLED
    if filled.is_dir():
        with writing_to(folder):
            files = (path for path in filled.rglob("*") if path.is_file())
            for file in sorted(files, key=lambda path: (path.name == MANIFEST, path)):  # it vouches for the others
                place = folder / file.relative_to(filled)
                place.parent.mkdir(parents=True, exist_ok=True)
                file.replace(place)
            shutil.rmtree(filled)
