"""A study's folder: what it measures, and the finished parts from which it resumes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cathgym.agents.evaluation.episodes import Episode
from cathgym.agents.study.conditions import Condition
from cathgym.errors import UserError
from cathgym.storage.contents import refuse_changed
from cathgym.storage.folders import refuse_other_files
from cathgym.storage.manifest import MANIFEST, Stored
from cathgym.storage.output import write_whole

PARTS = "parts"


class StudyManifest(Stored):
    """It is only compared with the command: nothing that it names is ever loaded."""

    format_version: int = 2
    kind: Literal["study"] = "study"
    env: str
    settings: dict[str, Any]
    episodes: int
    seed: int
    sweeps: list[str]
    policies: dict[str, list[str]]  # a digest of each training seed
    trackers: dict[str, str] = Field(default_factory=lambda: {"bundled": "bundled"})  # a digest of each
    contents: dict[str, str] | None = None  # a digest of each setting that names a file or code; version 1 has none
    failed: bool = False  # the user's code stopped it, so that code may be corrected


def earlier_study(out: Path) -> StudyManifest | None:
    if (out / MANIFEST).is_file():
        return StudyManifest.read(out)
    refuse_other_files(out)
    return None


def outdated_by(manifest: StudyManifest, earlier: StudyManifest, out: Path) -> Callable[[Condition], bool]:
    """Which conditions must be played again. That is none, unless code that failed has since been corrected."""

    def shape(study: StudyManifest) -> dict[str, Any]:
        """Parts are numbered, so order matters too."""
        policies = [(name, len(runs)) for name, runs in study.policies.items()]
        listed = {"policies": policies, "trackers": list(study.trackers)}
        return study.model_dump(include={"env", "episodes", "seed", "sweeps"}) | study.settings | listed

    then, now = shape(earlier), shape(manifest)
    if other := next((name for name in {**then, **now} if then.get(name) != now.get(name)), None):
        raise UserError(
            f"{out} holds another study, with {other} {then.get(other, 'unset')!s:.80} and not "
            f"{now.get(other, 'unset')!s:.80}: choose another --out"
        )
    policies = [name for name, digests in manifest.policies.items() if earlier.policies[name] != digests]
    trackers = [name for name, digest in manifest.trackers.items() if earlier.trackers[name] != digest]
    contents, earlier_contents = manifest.contents or {}, dict(earlier.contents or {})
    if earlier.failed and earlier_contents.pop("segmenter", None) != contents.get("segmenter"):
        trackers.append("bundled")
    refuse_changed(earlier_contents, contents, out, "study")
    changed = [*(f"policy {name}" for name in policies), *(f"tracker {name}" for name in trackers)]
    if changed and not earlier.failed:
        raise UserError(f"{out} holds another study, since {changed[0]} has changed: choose another --out")
    return lambda condition: condition.policy in policies or condition.tracker in trackers


def part_path(out: Path, number: int) -> Path:
    return out / PARTS / f"{number}.json"


def read_part(path: Path) -> list[Episode]:
    """Empty if it has not been played, and short if it was stopped."""
    try:
        return [Episode(**row) for row in json.loads(path.read_bytes())] if path.is_file() else []
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged: remove it, and the same command plays it again") from None


def write_part(path: Path, episodes: Sequence[Episode]) -> None:
    write_whole(path, json.dumps([asdict(episode) for episode in episodes]))
