"""A labelled picture, as segmenters are trained and evaluated on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

CATHETER_LABEL, GUIDEWIRE_LABEL = 1, 2  # mask values, as in CathAction; 0 is background
UNSPECIFIED_LABEL = 3  # a device, from labels that do not say which
DEVICES = ("guidewire", "catheter")  # the order of devices in every array


@dataclass(frozen=True)
class Sample:
    image: np.ndarray  # (H, W) grey
    mask: np.ndarray  # (H, W) uint8
    tips_px: np.ndarray  # (2, 2); NaN for a device that is absent or sheathed
    coverage: np.ndarray | None = None  # (H, W) uint8: the mask's soft edges, where they are known


@dataclass(frozen=True)
class Data:
    """Any source of labelled pictures. `draw` maps any whole number to a training sample."""

    name: str
    draw: Callable[[int], Sample]
    validation: Sequence[Sample]
    varied: bool = False  # true if the pictures need no distortion to be diverse
