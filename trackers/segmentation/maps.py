"""What a segmenter returns, and the ways of covering a frame with a network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from cathgym.trackers.segmentation.preprocess import PreparedFrame

# The channels of the maps. Only the compact network gives the last two, which mark tips.
DEVICE, IS_CATHETER, FREE_END, JUNCTION = range(4)
TILE_PX, TILE_STEP_PX, TILED_FROM_PX = 512, 256, 1024
SCRAP_SHARE = 0.25  # a piece that is this small against the largest may run out of a region
RIM_PX = 4  # a device this near a region's cut edge runs out of it

Network = Callable[[np.ndarray, float], np.ndarray]  # a grey image and its white level in, maps out
Region = tuple[slice, slice]


class Segmenter(Protocol):
    classes: int  # 2: background and device. 3: background, catheter and guidewire

    def segment(self, prepared: PreparedFrame) -> np.ndarray:
        """Maps (2 or 4, H, W) of the whole prepared frame."""


@dataclass(frozen=True)
class Segmented:
    prepared: PreparedFrame
    maps: np.ndarray
    region: Region | None = None  # outside it the maps are empty


def padded(image: np.ndarray, multiple: int) -> np.ndarray:
    below, right = -image.shape[0] % multiple, -image.shape[1] % multiple
    return cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REPLICATE) if below or right else image


def segment_in_tiles(network: Network, grey: np.ndarray, white: float) -> np.ndarray:
    """As the paper treats large frames: overlapping windows, averaged. It gives no tip marks."""
    if min(grey.shape) < TILED_FROM_PX:
        return network(grey, white)[:FREE_END]
    total = np.zeros((FREE_END, *grey.shape), np.float32)
    count = np.zeros(grey.shape, np.float32)
    tops, lefts = ([*range(0, size - TILE_PX, TILE_STEP_PX), size - TILE_PX] for size in grey.shape)
    for top in tops:
        for left in lefts:
            tile = np.s_[..., top : top + TILE_PX, left : left + TILE_PX]
            total[tile] += network(grey[tile], white)[:FREE_END]
            count[tile] += 1
    return total / count


def segment_region(network: Network, prepared: PreparedFrame, region: Region | None) -> Segmented:
    if region is None:
        return Segmented(prepared, np.ascontiguousarray(network(prepared.grey, prepared.white)))
    part = network(prepared.grey[region], prepared.white)
    maps = np.zeros((len(part), *prepared.grey.shape), np.float32)
    maps[:, region[0], region[1]] = part
    return Segmented(prepared, maps, region)


def holds_whole_device(segmented: Segmented) -> bool:
    """Whether its region shows a device, and none that runs out of it."""
    assert segmented.region is not None
    (rows, columns), (height, width) = segmented.region, segmented.prepared.grey.shape
    _, labels, stats, _ = cv2.connectedComponentsWithStats((segmented.maps[DEVICE, rows, columns] > 0.5).view(np.uint8))
    areas = np.append(0, stats[1:, cv2.CC_STAT_AREA])
    device = (areas > SCRAP_SHARE * areas.max())[labels]
    rims = (device[:RIM_PX], device[-RIM_PX:], device[:, :RIM_PX], device[:, -RIM_PX:])
    cut = (rows.start > 0, rows.stop < height, columns.start > 0, columns.stop < width)
    return bool(device.any()) and not any(is_cut and rim.any() for rim, is_cut in zip(rims, cut, strict=True))


def averaged_over_turns(network: Network, upright: Segmented) -> Segmented:
    """The mean of the upright maps and those of three turned copies. Chance responses rarely survive it."""
    rows, columns = upright.region or (slice(None), slice(None))
    grey, white = upright.prepared.grey[rows, columns], upright.prepared.white
    maps = upright.maps.copy()
    total = maps[:, rows, columns]
    total += network(grey[::-1, ::-1].copy(), white)[:, ::-1, ::-1]
    total += network(grey.T.copy(), white).transpose(0, 2, 1)
    total += network(grey.T[::-1, ::-1].copy(), white)[:, ::-1, ::-1].transpose(0, 2, 1)
    total /= 4
    return Segmented(upright.prepared, maps, upright.region)
