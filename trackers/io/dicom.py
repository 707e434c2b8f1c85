"""Frames, times and scale from DICOM. No other tag is read, and no library message is passed on."""

import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.segmentation.preprocess import MAX_SIDE_PX


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper() == "DICOMDIR" or path.name[0] == ".":
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" or path.suffix.lower() == ".dcm"


def _header(path: Path) -> Any:
    try:
        import pydicom
    except ImportError:
        raise UserError("reading DICOM needs an extra: run pip install '.[dicom]' in the clone") from None
    # Its complaints quote tag values, which may identify a patient.
    logging.getLogger("pydicom").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module="pydicom")
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True)
        side = max(header.Rows, header.Columns)
    except Exception:
        raise UserError(f"{path} is not a readable DICOM image") from None
    if side > MAX_SIDE_PX:
        raise UserError(f"{path} is past the limit of {MAX_SIDE_PX} px a side")
    return header


def _numbers(header: Any, name: str) -> np.ndarray:
    try:
        return np.array(header.get(name) or [], float).ravel()
    except (ValueError, TypeError):
        return np.zeros(0)


def dicom_scale(path: Path, notes: list[str]) -> tuple[float, float] | None:
    """Millimetres a pixel at the patient, in x and y."""
    header = _header(path)
    spacing, at_detector = _numbers(header, "PixelSpacing"), _numbers(header, "ImagerPixelSpacing")
    # PixelSpacing that merely repeats the detector's has not been calibrated.
    if len(at_detector) == 2 and (len(spacing) != 2 or np.array_equal(spacing, at_detector)):
        far, near = _numbers(header, "DistanceSourceToDetector"), _numbers(header, "DistanceSourceToPatient")
        factor = (
            far / near if len(far) == len(near) == 1 else _numbers(header, "EstimatedRadiographicMagnificationFactor")
        )
        spacing = at_detector / factor if len(factor) == 1 else spacing
    if len(spacing) != 2 or not (spacing > 0).all():
        notes.append("the DICOM gives no scale at the patient; without --mm-per-px, points are in pixels only")
        return None
    return float(spacing[1]), float(spacing[0])


def dicom_frames(path: Path, notes: list[str]) -> Iterator[tuple[np.ndarray, float | None]]:
    """Each frame with dense things dark, and its time if the file has one."""
    header = _header(path)
    from pydicom.pixels import iter_pixels

    count = int(_numbers(header, "NumberOfFrames").max(initial=1))
    increments, period, rate = (_numbers(header, name) for name in ("FrameTimeVector", "FrameTime", "CineRate"))
    times_ms = np.cumsum(increments) if len(increments) == count else None
    period = period if len(period) else 1000 / rate
    frames, index = iter_pixels(path), 0
    while index < count:
        try:
            image = next(frames)
        except Exception:
            if not index:
                raise UserError(
                    f"{path} has no frame that can be decoded: it is cut short or its codec is missing"
                ) from None
            notes.append(f"{path} is cut short: it holds {index} of {count} frames")
            return
        if header.get("PhotometricInterpretation") == "MONOCHROME1":
            image = (2 ** (header.BitsStored - header.PixelRepresentation) - 1 - image.astype(np.int32)).astype(
                np.uint16
            )
        time_ms = times_ms[index] if times_ms is not None else index * period[0] if len(period) else None
        yield image, None if time_ms is None else float(time_ms) / 1000
        index += 1
