"""The folder of an evaluation. It gives way only to a repeat of itself, and never at the cost of the user's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from cathgym.agents.evaluation.episodes import EPISODES
from cathgym.agents.fingerprint import file_digest
from cathgym.errors import UserError
from cathgym.storage.manifest import MANIFEST, Stored

SUMMARY, REPORT, MARKDOWN, LATEX = "summary.json", "report.html", "table.md", "table.tex"
PLOTS = ("trajectories.png", "trajectories.pdf")
VIDEO = "failure-{seed}.webm"


class EvaluationManifest(Stored):
    kind: Literal["evaluation"] = "evaluation"
    inputs: dict[str, Any]
    contents: dict[str, str] | None  # a digest of each input; None if it stopped early, so its code may be corrected
    files: dict[str, str]  # a digest of each, which shows whether the user has edited it


def replaceable_files(out: Path, inputs: dict[str, Any], contents: dict[str, str]) -> list[Path]:
    """Our earlier files in `out`. Anything else that is in the way is an error."""
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file: --out takes a folder")
    names = (MANIFEST, EPISODES, SUMMARY, REPORT, MARKDOWN, LATEX, *PLOTS, VIDEO.format(seed="*"))
    present = [path for name in names for path in sorted(out.glob(name))]
    try:
        earlier = EvaluationManifest.read(out)
    except UserError:
        earlier = None
    if earlier and earlier.inputs != inputs:
        raise UserError(f"{out} holds another evaluation: remove it, or choose another --out")
    if earlier and (changed := [name for name, was in (earlier.contents or {}).items() if contents.get(name) != was]):
        raise UserError(f"{out} holds another evaluation, since the {changed[0]} has changed: choose another --out")
    for path in present:
        is_ours = (
            earlier and path.is_file() and (path.name == MANIFEST or earlier.files.get(path.name) == file_digest(path))
        )
        if not is_ours:
            raise UserError(f"{path} would be overwritten: move it, or choose another --out")
    return present


@contextmanager
def filling(out: Path, inputs: dict[str, Any], contents: dict[str, str], whole: bool = True) -> Iterator[Path]:
    """Yields a folder to write in, whose files then move to `out`. Those of a block that fails count as unfinished."""
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=out) as name:
        draft, finished = Path(name), False
        try:
            yield draft
            finished = whole
        finally:
            if finished or not (out / SUMMARY).exists():  # a whole evaluation does not give way to a part of its repeat
                files = {path.name: file_digest(path) for path in sorted(draft.iterdir())}
                EvaluationManifest(inputs=inputs, contents=contents if finished else None, files=files).write(draft)
                for path in replaceable_files(out, inputs, contents):
                    path.unlink()
                for path in sorted(draft.iterdir()):
                    path.replace(out / path.name)
