"""Which files a command may replace: only its own earlier output, and never an input. Ask before the work begins."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from pathlib import Path

from cathgym.errors import UserError
from cathgym.storage.marks import is_marked

PICTURES = (".png", ".jpg", ".jpeg")  # the only outputs that a command would also read from an input folder
Kind = str | Callable[[Path], bool] | None
Inputs = Iterable[str | Path | None]


def check_output(path: Path, kind: Kind = None, inputs: Inputs = ()) -> None:
    """Raises `UserError` unless `path` may be written.

    Args:
        kind: what the earlier output was marked as by `replacing`, or a function that recognises it. With none, as
            for a file that users go on to edit, nothing is replaced.
        inputs: the files and folders that the command reads. Other names, such as a camera's, do no harm.
    """
    if objection := _objection(path, kind, inputs):
        raise UserError(objection)


def free_name(path: Path, tag: str, kind: Kind = None, inputs: Inputs = ()) -> Path:
    """For a name that we choose: the first of NAME{tag}.EXT, NAME{tag}-2.EXT and so on that may be written."""
    inputs, tags = list(inputs), chain([tag], (f"{tag}-{number}" for number in count(2)))
    names = (path.with_stem(path.stem + each) for each in tags)
    return next(name for name in names if not _objection(name, kind, inputs))


def _objection(path: Path, kind: Kind, inputs: Inputs) -> str:
    if not path.exists():
        return ""
    if path.is_dir():
        return f"{path} is a folder: give a file's name"
    if any(file.exists() and path.samefile(file) for file in _files_read(inputs, path.suffix.lower() in PICTURES)):
        return f"{path} is an input, and the output must differ: choose another name"
    if path.is_file() and not path.stat().st_size:  # as mktemp leaves it
        return ""
    if kind is None or not path.is_file():
        return f"{path} exists: remove it, or choose another name"
    if not (is_marked(path, kind) if isinstance(kind, str) else kind(path)):
        return f"{path} exists, and is not this command's own output: remove it, or choose another name"
    return ""


def _files_read(inputs: Inputs, within_folders: bool) -> Iterator[Path]:
    for path in (Path(name) for name in inputs if name):
        yield from path.iterdir() if within_folders and path.is_dir() else [path]
