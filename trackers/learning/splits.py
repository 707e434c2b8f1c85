"""Which labelled frames teach a network, which choose its weights, and which are left to score it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from cathgym.storage.contents import file_digest
from cathgym.storage.output import write_whole
from cathgym.storage.settings import read_text
from cathgym.trackers.types import Sample

Part = Literal["training", "validation", "test"]
FOLDER_NAMES: dict[Part, str] = {
    "test": r"test|testing|(animal|phantom)_test",  # the last are CathAction's
    "validation": r"val|valid|validation",
}
SET_ASIDE = 0.2  # the share for a part that has no folder
USED = "frames-used.txt"  # in a segmenter's folder


@dataclass(frozen=True)
class Item:
    load: Callable[[], Sample]
    files: tuple[Path, ...]  # all that it is read from, with the picture first
    video: str
    part: Part = "training"  # by the data set's own layout


class Split(NamedTuple):
    training: list[Item]
    validation: list[Item]
    test: list[Item]


def part_of(folder: Path) -> Part:
    """By the names on the way from the data set's root."""
    for part, pattern in FOLDER_NAMES.items():
        if any(re.fullmatch(pattern, name.lower()) for name in folder.parts):
            return part
    return "training"


def split_items(items: list[Item]) -> Split:
    """Two frames leave none for the test, and a lone frame must validate itself."""
    training, validation, test = ([item for item in items if item.part == part] for part in Split._fields)
    if not training:
        training, validation, test = (validation, [], test) if validation else (test, [], [])
    if not test and len(training) > (1 if validation else 2):
        training, test = _set_aside(training)
    if not validation:
        training, validation = _set_aside(training) if len(training) > 1 else (training, training)
    return Split(training, validation, test)


def _set_aside(items: list[Item]) -> tuple[list[Item], list[Item]]:
    """Neighbouring frames are near copies, so it takes the last whole videos, or the end of the only one."""
    videos = sorted({item.video for item in items})
    if len(videos) == 1:
        cut = len(items) - max(round(SET_ASIDE * len(items)), 1)
        return items[:cut], items[cut:]
    last = set(videos[-max(round(SET_ASIDE * len(videos)), 1) :])
    return [item for item in items if item.video not in last], [item for item in items if item.video in last]


def frames_used(segmenter: Path) -> set[str]:
    """A digest of each labelled picture that taught this segmenter or chose its weights."""
    return set(read_text(segmenter / USED).split()) if (segmenter / USED).is_file() else set()


def record_frames_used(segmenter: Path, digests: Iterable[str]) -> None:
    write_whole(segmenter / USED, "".join(f"{digest}\n" for digest in sorted(digests)))


def picture_digest(item: Item) -> str:
    return file_digest(item.files[0])
