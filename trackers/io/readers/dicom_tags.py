"""Scale and time from a DICOM header. Sections are those of the standard's part 3."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from cathgym.trackers.io.readers.clip import SAME_SCALE

# The functional groups in which an enhanced file keeps a frame's geometry and time (C.7.6.16 and C.8.19.6).
GROUPS = (
    "ProjectionPixelCalibrationSequence",
    "PixelMeasuresSequence",
    "FramePixelDataPropertiesSequence",
    "XRayGeometrySequence",
    "FrameContentSequence",
)
AT_DETECTOR = ("ImagerPixelSpacing", "NominalScannedPixelSpacing")
ANY_DAY = "20000101"  # for a time with no date


class Tags:
    """Each tag from the first of some data sets that has it. A malformed value counts as absent."""

    def __init__(self, *datasets: Any) -> None:
        self._datasets = datasets

    def get(self, name: str) -> Any:
        for dataset in self._datasets:
            try:
                if name in dataset and not dataset[name].is_empty:
                    return dataset[name].value
            except Exception:  # pydicom parses a value when it is first read, and its errors quote it
                continue
        return None

    def numbers(self, name: str) -> np.ndarray:
        try:
            numbers = np.array(self.get(name), float).ravel()
        except (ValueError, TypeError):
            return np.zeros(0)
        return numbers if np.isfinite(numbers).all() else np.zeros(0)

    def positive(self, *names: str, count: int = 1) -> np.ndarray | None:
        """The first of these tags that holds `count` positive numbers."""
        return next((found for found in map(self.numbers, names) if len(found) == count and found.min() > 0), None)

    def moment(self, *names: str) -> datetime | None:
        """From a tag of date and time, or from a date's tag and a time's."""
        from pydicom.valuerep import DT

        *date, time = map(self.get, names)
        try:
            text = "".join(str(part or ANY_DAY) for part in date) + str(time)
            return DT(text).replace(tzinfo=None) if time else None
        except ValueError:
            return None


def frame_tags(header: Any) -> list[Tags]:
    """For each frame, its own functional groups, then the shared ones, then the file's tags. One, if all are alike."""

    def groups(item: Any) -> list[Any]:
        return [sequence[0] for sequence in map(Tags(item).get, GROUPS) if sequence]

    tags = Tags(header)
    shared = [group for item in tags.get("SharedFunctionalGroupsSequence") or () for group in groups(item)]
    own = [groups(item) for item in tags.get("PerFrameFunctionalGroupsSequence") or ()]
    return [Tags(*frame, *shared, header) for frame in own or [[]]]


def patient_scale(tags: Tags) -> tuple[float, float] | None:
    """Millimetres a pixel at the patient, in x and y. DICOM gives the rows' spacing first."""
    spacing = tags.positive("ObjectPixelSpacingInCenterOfBeam", count=2)
    if spacing is None:
        spacing = _calibrated_spacing(tags)
    if spacing is None:
        at_detector, magnification = tags.positive(*AT_DETECTOR, count=2), _magnification(tags)
        spacing = at_detector / magnification if at_detector is not None and magnification else None
    return None if spacing is None else (float(spacing[1]), float(spacing[0]))


def _calibrated_spacing(tags: Tags) -> np.ndarray | None:
    """PixelSpacing that merely repeats the detector's has not been calibrated (10.7.1.1)."""
    spacing = tags.positive("PixelSpacing", count=2)
    if spacing is None or tags.get("PixelSpacingCalibrationType") in ("GEOMETRY", "FIDUCIAL"):
        return spacing
    others = (tags.positive(name, count=2) for name in AT_DETECTOR)
    return None if any(other is not None and np.allclose(spacing, other, SAME_SCALE) for other in others) else spacing


def _magnification(tags: Tags) -> float | None:
    to_detector = tags.positive("DistanceSourceToDetector")
    to_patient = tags.positive("DistanceSourceToPatient", "DistanceSourceToIsocenter")
    factor = tags.positive("EstimatedRadiographicMagnificationFactor")
    if to_detector is not None and to_patient is not None:
        factor = to_detector / to_patient
    return float(factor[0]) if factor is not None and factor[0] >= 1 else None  # no patient lies behind the detector


def pixel_aspect(tags: Tags) -> float:
    """A pixel's width over its height."""
    sides = tags.positive("ObjectPixelSpacingInCenterOfBeam", "PixelSpacing", *AT_DETECTOR, "PixelAspectRatio", count=2)
    return 1.0 if sides is None else float(sides[1] / sides[0])


def frame_moments(tags: Tags) -> tuple[datetime | None, ...]:
    """When a frame was taken, by each clock that it may have, the best first."""
    return (
        tags.moment("FrameReferenceDateTime"),
        tags.moment("FrameAcquisitionDateTime"),
        tags.moment("AcquisitionDateTime"),
        tags.moment("AcquisitionDate", "AcquisitionTime"),
        tags.moment("ContentDate", "ContentTime"),
    )


def frame_times_s(tags: Tags, moments: Sequence[tuple[datetime | None, ...]], count: int) -> list[float] | None:
    """By the first clock that rises at every frame: the measured ones, and then the nominal ones (C.7.6.5)."""
    clocks = [np.cumsum(tags.numbers("FrameTimeVector")) / 1000]
    for clock in zip(*moments, strict=True):
        if None not in clock:
            clocks.append(np.array([(moment - clock[0]).total_seconds() for moment in clock]))
    if (period_ms := tags.positive("FrameTime")) is not None:
        clocks.append(np.arange(count) * period_ms / 1000)
    if (rate := tags.positive("CineRate")) is not None:
        clocks.append(np.arange(count) / rate)
    rising = (times for times in clocks if len(times) == count and (np.diff(times) > 0).all())
    return next(((times - times[0]).tolist() for times in rising), None)
