"""The folder of an evaluation. It gives way only to a repeat of itself, and never at the cost of the user's files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from cathgym.agents.evaluation.episodes import EPISODES
from cathgym.errors import UserError
from cathgym.storage.contents import file_digest, refuse_changed
from cathgym.storage.folders import filling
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
    names = (MANIFEST, EPISODES, SUMMARY, REPORT, MARKDOWN, LATEX, *PLOTS, VIDEO.format(seed="*"))
    present = [path for name in names for path in sorted(out.glob(name))]
    try:
        earlier = EvaluationManifest.read(out)
    except UserError:
        earlier = None
    if earlier and earlier.inputs != inputs:
        raise UserError(f"{out} holds another evaluation: remove it, or choose another --out")
    if earlier:
        refuse_changed(earlier.contents or {}, contents, out, "evaluation")
    for path in present:
        is_ours = (
            earlier and path.is_file() and (path.name == MANIFEST or earlier.files.get(path.name) == file_digest(path))
        )
        if not is_ours:
            raise UserError(f"{path} would be overwritten: move it, or choose another --out")
    return present


@contextmanager
def evaluation_files(out: Path, inputs: dict[str, Any], contents: dict[str, str], whole: bool = True) -> Iterator[Path]:
    """Yields a folder to write in, whose files then move to `out`. Those of a block that fails count as unfinished."""
    failure = None
    with filling(out) as draft:
        try:
            yield draft
        except BaseException as error:
            if (out / SUMMARY).exists():  # a whole evaluation does not give way to a part of its repeat
                raise
            failure = error
        files = {path.name: file_digest(path) for path in sorted(draft.iterdir())}
        is_whole = whole and not failure
        EvaluationManifest(inputs=inputs, contents=contents if is_whole else None, files=files).write(draft)
        for path in replaceable_files(out, inputs, contents):
            if not (draft / path.name).exists():
                path.unlink()
    if failure:
        raise failure
