"""From a device map to strands: the unbranched pieces of its skeleton."""

from itertools import pairwise

import cv2
import numpy as np
from skimage.morphology import skeletonize

from cathgym.trackers.tips.ridges import chains

FAINT, SURE = 0.25, 0.5  # a component keeps its faint pixels if some are sure
MIN_SURE_PX = 3
MAX_COMPONENTS = 40
ON_STRAND_PX, SHORTEST_CUT_PX = 4.0, 7
MAX_FILL = 0.25  # a mask that covers more of the frame shows no device


def clean_components(device: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each component that is not a speck, largest first: its mask with an empty border, and that mask's origin."""
    mask = (device > FAINT).view(np.uint8)
    left, top, width, height = cv2.boundingRect(mask)
    if not width or cv2.countNonZero(mask) > MAX_FILL * mask.size:
        return []
    region = np.s_[top : top + height, left : left + width]
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask[region])
    sure = np.bincount(labels[device[region] > SURE], minlength=count)
    components = []
    for label in np.argsort(-sure)[:MAX_COMPONENTS]:
        if sure[label] >= MIN_SURE_PX:
            x, y, w, h, _ = stats[label]
            components.append((np.pad(labels[y : y + h, x : x + w] == label, 1), np.array([left + x - 1, top + y - 1])))
    return components


def skeleton_chains(mask: np.ndarray) -> list[np.ndarray]:
    # scikit-image's default method eats diagonal lines that are 2 px wide.
    pixels, starts = chains(skeletonize(mask, method="lee"))
    return [pixels[a:b] for a, b in pairwise(starts)]


def contour_strand(mask: np.ndarray) -> np.ndarray:
    """The fall-back for a blob or a ring, whose skeleton has no two ends: its outline's longest chord."""
    outline = np.vstack(cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])[:, 0]
    a = outline[np.linalg.norm(outline - outline.mean(axis=0), axis=1).argmax()]
    b = outline[np.linalg.norm(outline - a, axis=1).argmax()]
    return np.linspace(a, b, int(np.linalg.norm(b - a)) + 2)


def find_strands(device: np.ndarray) -> list[np.ndarray]:
    strands = []
    for mask, origin in clean_components(device):
        pieces = [chain for chain in skeleton_chains(mask) if len(chain) >= 3] or [contour_strand(mask)]
        strands += [piece + origin for piece in pieces]
    return strands


def cut_at_marks(strands: list[np.ndarray], marks: np.ndarray) -> list[np.ndarray]:
    """A mark in the middle of a strand may be the tip, with contrast or a rib going on from it."""
    for mark in marks[:, :2]:
        pieces = []
        for strand in strands:
            gaps = np.linalg.norm(strand - mark, axis=1)
            at = int(gaps.argmin())
            inside = gaps[at] < ON_STRAND_PX and SHORTEST_CUT_PX <= at < len(strand) - SHORTEST_CUT_PX
            pieces += [strand[: at + 1], strand[at + 1 :]] if inside else [strand]
        strands = pieces
    return strands
