"""What a reader finds in a user's file."""

import re
from dataclasses import dataclass, field

import numpy as np

from cathgym.scenarios.tree import Branch

NUMBERED = re.compile(r"(curve( \d+)?|.*\(\d+\)(_\d+)?)?")  # the last is 3D Slicer's form, for any base name
OWN_FRAME = "the file's own coordinates"
RAS_TO_LPS = np.array([-1, -1, 1])


@dataclass(frozen=True, eq=False)
class Anatomy:
    """Loose curves, as branches with no parent, and whatever else the file states. In mm, in the file's frame."""

    curves: list[Branch]
    frame: str = OWN_FRAME
    inflow_mm: np.ndarray | None = None  # the root of the file's tree
    entry_mm: np.ndarray | None = None  # where its author inserts the devices
    targets: tuple[str, ...] = ()  # the branches that its author aims at
    is_traced: bool = False  # by a program that draws a straight line where it finds no way
    is_usually_cm: bool = False  # as SimVascular's files are
    notes: list[str] = field(default_factory=list)


def is_unnamed(name: str) -> bool:
    """Whether a program numbered the curve, and no person named it."""
    return NUMBERED.fullmatch(name.partition(" #")[0]) is not None


def place(point_mm: np.ndarray) -> str:
    """A point as `--entry` takes it."""
    return ",".join(f"{value + 0.0:g}" for value in point_mm[:3].round(1))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")
