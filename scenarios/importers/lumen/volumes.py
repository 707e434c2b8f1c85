"""The inside of a label volume, placed by its spacing and orientation."""

import gzip
import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import counted
from cathgym.scenarios.importers.lumen.voxels import Lumen
from cathgym.storage.output import stderr_discarded

READERS = {  # ITK's own choice fails on a suffix in capitals
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
VOLUME_SUFFIXES = tuple(READERS)
MAX_VOXELS = 1024 * 1024 * 512
MAX_LABELLED = 30_000_000  # a whole aorta in voxels of 0.25 mm has two thirds of it
MAX_LABELS = 200  # more values than this are a scan's grey levels
SAMPLED_VOXELS = 1_000_000
# A blurred mask or a map of probabilities has this share of its voxels within so much of its range from the lowest.
BACKGROUND_SHARE, BACKGROUND_RANGE = 0.85, 0.01
BRIGHT_PERCENT = 95  # of the other voxels lie below the vessels' own value; the rest may be overshoot or calcium
# An organ is wider and shorter than these, as a cylinder of its volume and length. An ascending aorta is narrower.
ORGAN_RADIUS_MM, ORGAN_RADII_LONG = 17.5, 8.0
ORGAN_GRID_MM = 2.0  # on which labels are measured
ROUGHNESS_VOXELS = 0.2  # of a voxel's diagonal; measured on drawn tubes
# Noise fills this share of a box over so many voxels a side, yet each voxel has so many faces on the wall.
NOISE_SHARE, NOISE_SIDE, NOISE_FACES = 0.1, 20, 1.5
FRAME = "LPS, from the volume's header (3D Slicer shows RAS)"


def read_volume(path: Path, scale: float, labels: Sequence[int] = ()) -> Lumen:
    """The voxels that hold one of `labels`, or else any label."""
    try:
        import SimpleITK
    except ImportError:
        raise UserError("reading a label volume needs an extra: run pip install '.[anatomy]' in the clone") from None
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(next(name for suffix, name in READERS.items() if path.name.lower().endswith(suffix)))
    try:
        with stderr_discarded():
            reader.ReadImageInformation()
            _check_size(path, reader.GetSize(), reader.GetNumberOfComponents())
            if reader.HasMetaDataKey("vox_offset"):
                _check_nifti_length(path, reader)
            image = reader.Execute()
    except (RuntimeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        cause = "its axes are not at right angles" if "orthonormal" in str(error) else "is it cut short?"
        raise UserError(f"{path} is not a readable NIfTI, NRRD or MetaImage volume: {cause}") from None
    axes = image.GetDimension()
    # Each layer of a 3D Slicer segmentation is a component.
    values = SimpleITK.GetArrayViewFromImage(image).reshape(*image.GetSize()[2::-1], -1)
    spacing_mm = np.array(image.GetSpacing()[:3]) * scale
    mask, notes = _mask(path, values, spacing_mm[::-1], labels)
    if filled := _fill_cavities(mask):
        notes.append(f"Guessed: the vessels include {counted(filled, 'unlabelled voxel')} that they enclose.")
    steps_mm = (np.reshape(image.GetDirection(), (axes, axes))[:3, :3] * spacing_mm).T[::-1]  # the array is z, y, x
    origin_mm = np.array(image.GetOrigin()[:3]) * scale
    voxels = np.argwhere(mask).astype(np.int32)
    wall_mm = origin_mm + _faces(mask, voxels, spacing_mm[::-1]) @ steps_mm
    sides = np.ptp(voxels, axis=0) + 1
    is_dense = sides.min() > NOISE_SIDE and len(voxels) > NOISE_SHARE * math.prod(sides.tolist())
    if is_dense and len(wall_mm) > NOISE_FACES * len(voxels):
        raise UserError(f"{path} is not a vessel: its voxels are scattered like noise")
    return Lumen(
        voxels, origin_mm, steps_mm, wall_mm, ROUGHNESS_VOXELS * float(np.linalg.norm(spacing_mm)), FRAME, notes
    )


def _check_size(path: Path, size: tuple[int, ...], components: int) -> None:
    shown = "x".join(map(str, size))
    if len(size) < 3 or min(size[:3]) < 2 or math.prod(size[3:]) > 1:
        raise UserError(f"{path} is {shown}, not one 3-D volume")
    if math.prod(size) * components > MAX_VOXELS:
        raise UserError(f"{path} is {shown}, past the limit of {MAX_VOXELS:,} voxels: crop it to the vessels")


def _check_nifti_length(path: Path, reader: Any) -> None:
    """ITK reads what is missing from a NIfTI file as zeros."""
    offset, bits = (int(float(reader.GetMetaData(key))) for key in ("vox_offset", "bitpix"))
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        if file.seek(0, os.SEEK_END) < offset + math.prod(reader.GetSize()) * bits // 8:
            raise EOFError


def _mask(
    path: Path, values: np.ndarray, spacing_mm: np.ndarray, labels: Sequence[int]
) -> tuple[np.ndarray, list[str]]:
    """Works slice by slice, so that the volume is not copied."""
    sample = values.ravel()[:: values.size // SAMPLED_VOXELS | 1]
    sample = sample[np.isfinite(sample)]
    levels = np.unique(sample)
    is_graded = len(levels) > MAX_LABELS or bool((levels % 1).any())
    threshold = _threshold(path, sample, levels) if is_graded else 0.0
    if len(levels) == 2 and levels[1] <= 0:  # as a scanner's air is, the background may be negative
        threshold = levels[0]
    organs = [] if labels or is_graded else _organs(values, spacing_mm)
    mask = np.empty(values.shape[:3], bool)
    found: set[float] = set()
    for plane, layers in zip(mask, values, strict=True):
        chosen = np.isin(layers, labels) if labels else layers > threshold
        for layer, label in organs:
            chosen[..., layer] &= layers[..., layer] != label
        plane[:] = chosen.any(axis=-1)
        found.update([] if is_graded else np.unique(layers[chosen]).tolist())
    if not (count := np.count_nonzero(mask)):
        raise UserError(
            f"{path} is an empty mask: no voxel holds " + (f"label {list(labels)}" if labels else "a label")
        )
    if count > MAX_LABELLED:
        raise UserError(
            f"{path} labels {count:,} voxels, past the limit of {MAX_LABELLED:,}: choose the vessels with --label"
        )
    notes = [f"Guessed: values above {threshold:.3g} are vessel."] * (is_graded and not labels)
    if organs:
        names = [f"{label:g}" + f" of layer {layer}" * (values.shape[3] > 1) for layer, label in organs]
        notes.append(f"Cut: label {', '.join(names)}, too wide and short for a vessel (see --label).")
    elif len(found) > 1 and not labels:
        notes.append(f"Guessed: all {len(found)} labels are vessels (see --label).")
    return mask, notes


def _threshold(path: Path, sample: np.ndarray, levels: np.ndarray) -> float:
    """Halfway from the background to the vessels, for a map of probabilities or a mask that was resampled."""
    low, high = float(levels[0]), float(levels[-1])
    if low >= 0 and high <= 1:
        return 0.5
    is_background = sample <= low + BACKGROUND_RANGE * (high - low)
    if is_background.mean() < BACKGROUND_SHARE:
        raise UserError(f"{path} holds grey levels, not labels: segment the vessels first")
    return (low + float(np.percentile(sample[~is_background], BRIGHT_PERCENT))) / 2


def _organs(values: np.ndarray, spacing_mm: np.ndarray) -> list[tuple[int, float]]:
    """The layer and label of each chamber of the heart or other organ, unless nothing else is labelled."""
    strides = np.ceil(ORGAN_GRID_MM / spacing_mm).astype(int)
    coarse, cell_mm = values[:: strides[0], :: strides[1], :: strides[2]], strides * spacing_mm
    cells, held = np.argwhere(coarse > 0), coarse[coarse > 0]
    is_organ = {}
    for layer in range(coarse.shape[3]):
        in_layer = cells[:, 3] == layer
        for label in np.unique(held[in_layer]).tolist():
            points_mm = cells[in_layer & (held == label), :3] * cell_mm
            long_axis = np.linalg.eigh(np.cov(points_mm.T, bias=True))[1][:, -1]
            length_mm = np.ptp(points_mm @ long_axis) + cell_mm.min()
            radius_mm = np.sqrt(len(points_mm) * cell_mm.prod() / (np.pi * length_mm))
            is_organ[layer, label] = radius_mm > ORGAN_RADIUS_MM and length_mm < ORGAN_RADII_LONG * radius_mm
    return [] if all(is_organ.values()) else [key for key in is_organ if is_organ[key]]


def _fill_cavities(mask: np.ndarray) -> int:
    """One missed voxel would otherwise be a wall in the middle of the lumen. Returns how many were filled."""
    box = mask[ndimage.find_objects(mask.view(np.uint8))[0]]
    parts = ndimage.label(np.pad(~box, 1, constant_values=True))[0][1:-1, 1:-1, 1:-1]
    cavities = parts > 1  # the first part is the outside
    box |= cavities
    return int(np.count_nonzero(cavities))


def _faces(mask: np.ndarray, voxels: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Points on the faces between inside and outside, as indices. A face across thick slices gets several."""
    thick = int(spacing_mm.argmax())
    count = min(round(spacing_mm.max() / np.median(spacing_mm)), 8)
    spread = np.outer((np.arange(count) + 0.5) / count - 0.5, np.eye(3)[thick])
    faces = []
    for axis in range(3):
        for side in (-1, 1):
            beside = list(voxels.T)
            beside[axis] = np.clip(beside[axis] + side, 0, mask.shape[axis] - 1)
            is_outside = ~mask[tuple(beside)] | (beside[axis] == voxels[:, axis])
            centres = voxels[is_outside] + side / 2 * np.eye(3)[axis]
            faces += [centres] if axis == thick else [centres + offset for offset in spread]
    return np.vstack(faces)
