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

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
MAX_VOXELS = 1024 * 1024 * 512
MAX_LABELLED = 30_000_000  # a whole aorta in voxels of 0.25 mm has two thirds of it
MAX_LABELS = 200  # more values than this are a scan's grey levels
SAMPLED_VOXELS = 1_000_000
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
    mask, notes = _mask(path, values, labels)
    if filled := _fill_cavities(mask):
        notes.append(f"Guessed: {counted(filled, 'voxel')} with vessel on all sides belong to it.")
    spacing_mm = np.array(image.GetSpacing()[:3]) * scale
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


def _mask(path: Path, values: np.ndarray, labels: Sequence[int]) -> tuple[np.ndarray, list[str]]:
    """Works slice by slice, so that the volume is not copied."""
    sample = np.unique(values.ravel()[:: values.size // SAMPLED_VOXELS | 1])
    if len(sample) > MAX_LABELS and np.nanmax(np.abs(sample)) > 1:
        raise UserError(f"{path} holds grey levels, not labels: segment the vessels first")
    mask, found = np.empty(values.shape[:3], bool), set()
    for plane, layers in zip(mask, values, strict=True):
        chosen = np.isin(layers, labels) if labels else layers > 0.5  # which also suits probabilities
        plane[:] = chosen.any(axis=-1)
        found.update(np.unique(layers[chosen].round()).tolist())
    if not (count := np.count_nonzero(mask)):
        raise UserError(
            f"{path} is an empty mask: no voxel holds " + (f"label {list(labels)}" if labels else "a label")
        )
    if count > MAX_LABELLED:
        raise UserError(
            f"{path} labels {count:,} voxels, past the limit of {MAX_LABELLED:,}: choose the vessels with --label"
        )
    note = f"Guessed: all {len(found)} labels are vessels (see --label)."
    return mask, [note] * (len(found) > 1 and not labels)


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
