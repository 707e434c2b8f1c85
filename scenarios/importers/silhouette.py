"""Centrelines of a flat phantom from a picture of its channels, filled or in outline."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import skeletonize

from cathgym.errors import UserError

MAX_SIDE_PX = 8192
WORKING_SIDE_PX = 1200
THINNEST_MM = 0.8  # a stroke of smaller radius is an outline, not a channel


def read_silhouette(path: Path, mm_per_px: float | None) -> list[tuple[str, np.ndarray]]:
    if mm_per_px is None or not 0 < mm_per_px < np.inf:
        raise UserError(f"{path} is an image, which has no scale: give a positive --mm-per-px")
    try:
        with Image.open(path) as image:
            if max(image.size) > MAX_SIDE_PX:
                raise UserError(f"{path} is past the limit of {MAX_SIDE_PX} px a side")
            alpha = np.array(image.getchannel("A"), np.float32) if "A" in image.getbands() else np.zeros(1)
            grey = alpha if np.ptp(alpha) else np.array(image.convert("F"))
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"{path} is not a readable image") from None
    drawn = grey > (grey.min() + grey.max()) / 2
    if np.concatenate([drawn[0], drawn[-1], drawn[:, 0], drawn[:, -1]]).mean() > 0.5:
        drawn = ~drawn  # the border shows the background
    if not drawn.any():
        raise UserError(f"{path} shows no vessels")
    stroke_px = ndimage.distance_transform_edt(drawn).max()
    if stroke_px * mm_per_px < THINNEST_MM or stroke_px < 3:
        drawn = _enclosed(drawn, path)
    zoom = min(WORKING_SIDE_PX / max(drawn.shape), 1)
    mask = cv2.resize(drawn.astype(np.float32), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    mask = np.pad(cv2.GaussianBlur(mask, (0, 0), 1) > 0.5, 1)
    labels, _ = ndimage.label(mask)
    areas = np.bincount(labels[mask])
    mask &= (areas > 0.02 * areas.max(initial=0))[labels]  # dust and lettering
    radius = ndimage.distance_transform_edt(mask) - 0.5
    curves = []
    for i, pixels in enumerate(_paths(skeletonize(mask, method="lee") > 0, radius)):
        rows = np.column_stack([pixels[:, ::-1] - 1, np.zeros(len(pixels)), radius[tuple(pixels.T)]])
        smooth = ndimage.gaussian_filter1d(rows, 3, axis=0, mode="nearest")
        curves.append((f"curve {i}", smooth * mm_per_px / zoom))
    return curves


def _enclosed(outline: np.ndarray, path: Path) -> np.ndarray:
    """The largest region that an outline cuts off, other than the background."""
    labels, count = ndimage.label(~outline)
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    contact = np.bincount(border, minlength=count + 1)
    areas = np.bincount(labels.ravel()) * (contact < 0.1 * len(border))
    areas[0] = 0
    if not areas.any():
        raise UserError(f"{path} has an outline that encloses nothing: close its gaps, or check --mm-per-px")
    return labels == areas.argmax()


def _paths(skeleton: np.ndarray, radius: np.ndarray) -> list[np.ndarray]:
    """A skeleton as paths that each run from an earlier one to an end, without the spurs of corners."""
    steps = [(v, u) for v in (-1, 0, 1) for u in (-1, 0, 1)]
    left = set(map(tuple, np.argwhere(skeleton).tolist()))
    paths = []
    for root in sorted(left, key=lambda pixel: -radius[pixel]):
        if root not in left:
            continue
        left.remove(root)
        order, parent = [root], {}
        for y, x in order:
            for pixel in left.intersection((y + v, x + u) for v, u in steps):
                left.remove(pixel)
                parent[pixel] = y, x
                order.append(pixel)
        taken = {root}
        for end in reversed(order):
            path = [end]
            while path[-1] not in taken:
                path.append(parent[path[-1]])
            if len(path) > 1.5 * radius[path[-1]] + 2:
                taken.update(path)
                paths.append(np.array(path[::-1]))
    return paths
