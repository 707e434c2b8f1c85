"""One run of DICOM frames. No tag's value and no message of the library is passed on: they may name a patient."""

import logging
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.io.readers import dicom_jpeg
from cathgym.trackers.io.readers.clip import SAME_SCALE, Clip, Notes, Picture, check_size, is_square, squared
from cathgym.trackers.io.readers.dicom_tags import (
    Tags,
    frame_moments,
    frame_tags,
    frame_times_s,
    patient_scale,
    pixel_aspect,
)

PREAMBLE_BYTES = 128
BARE_STARTS = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", b"\x08\x00")  # with no preamble, the first tag opens the file
MOST_FRAMES = 1_000_000


def is_dicomdir(path: Path) -> bool:
    return path.name.upper() == "DICOMDIR" and path.is_file()


def is_dicom(path: Path) -> bool:
    if not path.is_file() or is_dicomdir(path):
        return False
    with path.open("rb") as file:
        start = file.read(PREAMBLE_BYTES + 4)
    return start[PREAMBLE_BYTES:] == b"DICM" or start.startswith(BARE_STARTS) or path.suffix.lower() == ".dcm"


@cache
def _pydicom() -> Any:
    try:
        import pydicom.pixels
    except ImportError:
        raise UserError("reading DICOM needs an extra: run pip install '.[dicom]' in the clone") from None
    logging.getLogger("pydicom").setLevel(logging.CRITICAL)
    decoder = pydicom.pixels.get_decoder(pydicom.uid.JPEGExtended12Bit)
    decoder.add_plugin("cathgym", (dicom_jpeg.__name__, dicom_jpeg.decode_frame.__name__))
    return pydicom


def _read(path: Path, pixels: bool = False) -> Any:
    pydicom = _pydicom()
    warnings.filterwarnings("ignore", module="pydicom")
    try:
        return pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
    except Exception:
        raise Unreadable(path) from None


class Unreadable(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is not a readable DICOM image")


def listed_files(dicomdir: Path) -> list[Path]:
    """The files that a disc's index names."""
    files = []
    for record in Tags(_read(dicomdir)).get("DirectoryRecordSequence") or ():
        if name := Tags(record).get("ReferencedFileID"):
            relative = Path(name) if isinstance(name, str) else Path(*name)
            if not relative.anchor and ".." not in relative.parts:
                as_named = dicomdir.parent / relative
                # Linux shows a disc's names in lower case.
                files.append(as_named if as_named.exists() else dicomdir.parent / str(relative).lower())
    if not files or not all(file.is_file() for file in files):
        raise UserError(f"{dicomdir} lists no files, or some that are not beside it: give a DICOM file or its folder")
    return files


@dataclass(frozen=True)
class _File:
    """The little of a header that is kept, since a series may have thousands."""

    path: Path
    count: int
    series: str
    number: float | None  # its place in the series
    aspect: float
    scales: list[tuple[float, float] | None]
    moments: list[tuple[datetime | None, ...]]

    @classmethod
    def read(cls, path: Path) -> "_File":
        header = _read(path)
        tags, frames = Tags(header), frame_tags(header)
        width, height, numbers = tags.positive("Columns"), tags.positive("Rows"), tags.numbers("InstanceNumber")
        count = int(tags.numbers("NumberOfFrames").max(initial=1))
        if width is None or height is None:
            raise Unreadable(path)
        check_size(path, int(width[0]), int(height[0]))
        if count > MOST_FRAMES:
            raise UserError(f"{path} is past the limit of {MOST_FRAMES:,} frames")
        return cls(
            path,
            count,
            str(tags.get("SeriesInstanceUID")),
            numbers[0] if len(numbers) else None,
            pixel_aspect(frames[0]),
            [patient_scale(frame) for frame in frames],
            [frame_moments(frame) for frame in frames],
        )


class DicomRun(Clip):
    """A file of one or more frames, or a series with a frame in each file."""

    def __init__(self, name: Path, paths: list[Path], notes: Notes) -> None:
        self._name, self._notes = name, notes
        self._files = [_File.read(paths[0])] if len(paths) == 1 else self._series(paths)
        self.count: int = sum(file.count for file in self._files)
        moments = [moment for file in self._files for moment in file.moments]
        self._times_s = frame_times_s(Tags(_read(self._files[0].path)), moments, self.count)
        self.mm_per_px = self._one_scale()

    def pictures(self) -> Iterator[Picture]:
        times_s = iter(self._times_s or ())
        for file in self._files:
            try:
                for image in _frames(file, self._notes):
                    # A scale for each axis describes any pixel. Without one, the user's single number must fit both.
                    image = image if self.mm_per_px else squared(image, file.aspect, self._name, self._notes)
                    yield Picture(image, next(times_s, None), file.path if len(self._files) > 1 else None)
            except UserError as error:
                if len(self._files) == 1:
                    raise
                self._notes.add(f"a frame was skipped: {error}")
                yield Picture(None, next(times_s, None))

    def _series(self, paths: list[Path]) -> list[_File]:
        files = []
        for path in paths:
            try:
                files.append(_File.read(path))
            except Unreadable:  # such as a dose report
                self._notes.add(f"{path} was left out: it is not a readable DICOM image")
        if not files:
            raise Unreadable(paths[0])
        runs = list({file.path if file.count > 1 else file.series: file.path for file in files}.values())
        if len(runs) > 1:
            raise UserError(
                f"{self._name} holds {len(runs)} separate DICOM runs, such as {runs[0]} and {runs[1]}: "
                "give one file of frames, or a folder with one series"
            )
        numbers = [file.number for file in files]
        clocks = [numbers, *zip(*(file.moments[0] for file in files), strict=True)]
        for places in clocks:
            if None not in places and len(set(places)) == len(files):
                return [file for _, file in sorted(zip(places, files, strict=True))]
        if len(files) > 1:
            self._notes.add(f"the files in {self._name} have no distinct numbers or times, so their names order them")
        return files

    def _one_scale(self) -> tuple[float, float] | None:
        scales = [scale for file in self._files for scale in file.scales]
        if not any(scales):
            self._notes.add("the DICOM gives no scale at the patient; without --mm-per-px, points are in pixels only")
            return None
        if not all(scales) or not np.allclose(np.array(scales), np.array(scales[0]), SAME_SCALE):
            self._notes.add(
                "the DICOM's scale changes from frame to frame, so none is used, and no --mm-per-px fits all"
            )
            return None
        if not is_square(self._files[0].aspect):
            self._notes.add("the DICOM's pixels are not square: millimetres use its own scale for each axis")
        return scales[0]


def _frames(file: _File, notes: Notes) -> Iterator[np.ndarray]:
    count = 0
    try:
        for image in islice(_decoded(file.path), file.count):
            yield image
            count += 1
    except UserError:
        raise
    except Exception:  # each codec has errors of its own
        pass
    if not count:
        raise UserError(f"{file.path} has no frame that can be decoded: it is cut short or damaged")
    if count < file.count:
        notes.add(f"{file.path} is cut short: it holds {count} of {file.count} frames")


def _decoded(path: Path) -> Iterator[np.ndarray]:
    pydicom, header = _pydicom(), _read(path)
    syntax = header.file_meta.get("TransferSyntaxUID")
    if not syntax:  # a bare data set, whose encoding pydicom has worked out
        implicit, _ = header.original_encoding
        syntax = pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
    try:
        decodable = pydicom.pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        decodable = False
    if not decodable:
        raise UserError(
            f"{path} is compressed in a way that cannot be read here: export it uncompressed, or as a video"
        )
    if syntax.is_deflated:  # the whole file is one compressed block
        frames = pydicom.pixels.iter_pixels(_read(path, pixels=True))
    else:
        frames = pydicom.pixels.iter_pixels(path, transfer_syntax_uid=syntax)
    for image in frames:
        yield _dense_is_dark(image.astype(image.dtype.newbyteorder("="), copy=False), header)


def _dense_is_dark(image: np.ndarray, header: Any) -> np.ndarray:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        return _pydicom().pixels.apply_color_lut(image, header)[..., :3]
    falling = Tags(header).numbers("RescaleSlope").min(initial=0) < 0
    if (header.PhotometricInterpretation == "MONOCHROME1") == falling:
        return image
    return 2**header.BitsStored - 1 - image if image.dtype.kind == "u" else -1 - image
