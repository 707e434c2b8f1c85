"""Crops, augmentations and targets: samples in, arrays for one training step out."""

from collections.abc import Callable

import cv2
import numpy as np

from cathgym.trackers.segmentation.preprocess import white_level
from cathgym.trackers.types import CATHETER_LABEL, UNSPECIFIED_LABEL, Sample

Features = Callable[[np.ndarray, float], np.ndarray]
TIP_SIGMA_PX = 1.5
REGRADED, GAMMAS = 0.5, (0.4, 1.9)


def _layers(sample: Sample) -> np.ndarray:
    """(H, W, 6) targets: device, catheter, whether the class is known, free end, catheter tip on a wire, doubt."""
    mask = sample.mask
    layers = np.zeros((*mask.shape, 6), np.float32)
    layers[..., 0] = mask > 0 if sample.coverage is None else sample.coverage / np.float32(255)
    layers[..., 1] = mask == CATHETER_LABEL
    layers[..., 2] = (mask > 0) & (mask != UNSPECIFIED_LABEL)
    if sample.doubt is not None:
        layers[..., 5] = sample.doubt / np.float32(255)
    for layer, (x, y) in enumerate(sample.tips_px[np.isfinite(sample.tips_px[:, 0])], 3):
        rows, columns = (slice(max(round(v) - 6, 0), max(round(v) + 7, 0)) for v in (y, x))
        ys, xs = np.arange(mask.shape[0])[rows, None], np.arange(mask.shape[1])[columns]
        spot = np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / (2 * TIP_SIGMA_PX**2))
        if (mask[rows, columns][spot > 0.5]).any():  # not behind a shutter or a fitting
            layers[rows, columns, layer] = spot
    return layers


def _crop(sample: Sample, size: int, rng: np.random.Generator) -> Sample:
    """A square that, in a large frame, mostly holds a tip or some shaft."""
    shape = np.array(sample.mask.shape)
    corner = rng.integers(np.maximum(shape - size, 0) + 1)
    if shape.max() > 2 * size and rng.random() < 0.75:
        tips = sample.tips_px[np.isfinite(sample.tips_px[:, 0]), ::-1]
        spots = tips if len(tips) and rng.random() < 0.6 else np.argwhere(sample.mask[::2, ::2]) * 2
        if len(spots):
            corner = rng.choice(spots).astype(int) - rng.integers(8, size - 8, 2)
            corner = np.clip(corner, 0, np.maximum(shape - size, 0))
    top, left = corner

    def cut(image: np.ndarray, border: int) -> np.ndarray:
        part = image[top : top + size, left : left + size]
        return cv2.copyMakeBorder(part, 0, size - part.shape[0], 0, size - part.shape[1], border)

    coverage, doubt = (
        None if layer is None else cut(layer, cv2.BORDER_CONSTANT) for layer in (sample.coverage, sample.doubt)
    )
    image, mask = cut(sample.image, cv2.BORDER_REPLICATE), cut(sample.mask, cv2.BORDER_CONSTANT)
    return Sample(image, mask, sample.tips_px - (left, top), coverage, doubt)


def _distort(image: np.ndarray, layers: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The paper's augmentations besides flips, with its probabilities. Grey levels are about 0 to 1."""
    size = len(image)
    if rng.random() < 0.2:
        shift = rng.normal(0, size / 50, (2, 5, 5)).astype(np.float32)  # elastic
        if rng.random() < 0.5:  # grid: rows and columns move as wholes
            shift[0], shift[1] = shift[0, :1], shift[1, :, :1]
        grid = np.indices((size, size), np.float32)[::-1]
        x, y = (
            g + cv2.resize(s, (size, size), interpolation=cv2.INTER_CUBIC) for g, s in zip(grid, shift, strict=True)
        )
        image = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        layers = np.dstack([cv2.remap(layer, x, y, cv2.INTER_LINEAR) for layer in cv2.split(layers)])
    if rng.random() < 0.3:
        image = (image - image.mean()) * rng.uniform(0.8, 1.2) + image.mean() + rng.uniform(-0.2, 0.2)
    if rng.random() < 0.3:
        image = image + rng.uniform(0, 0.03) * rng.standard_normal(image.shape, np.float32)
    if rng.random() < 0.2:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.3, 1.2))
    if rng.random() < 0.2:
        for top, left in rng.integers(size, size=(4, 2)):
            image[top : top + size // 10, left : left + size // 10] = 0
    return np.maximum(image, 0), layers


def _regrade(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another contrast curve, as each maker's display has."""
    gamma = np.exp(rng.uniform(*np.log(GAMMAS)))
    return cv2.pow(image + np.float32(0.02), gamma)


def make_batch(
    samples: list[Sample], size: int, features: Features, rng: np.random.Generator, distort: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs (N, C, size, size) and targets (N, 6, size, size), each flipped and transposed at random."""
    inputs, targets = [], []
    for sample in samples:
        white = white_level(sample.image) * rng.uniform(0.9, 1.3)  # the rest of a frame may be brighter
        sample = _crop(sample, size, rng)
        image, layers = sample.image.astype(np.float32) / white, _layers(sample)
        if distort:
            image, layers = _distort(image, layers, rng)
        elif rng.random() < REGRADED:
            image = _regrade(image, rng)
        down, across, turn = rng.choice([1, -1], 3)
        image, layers = image[::down, ::across], layers[::down, ::across]
        if turn < 0:
            image, layers = image.T, layers.swapaxes(0, 1)
        inputs.append(features(np.ascontiguousarray(image), 1.0))
        targets.append(layers.transpose(2, 0, 1))
    return np.array(inputs), np.array(targets)
