"""Writers of small DICOM and video files, for the tests of the readers."""

from fractions import Fraction

import av
import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

from cathgym.trackers.io.sources import Source


def levels(*values, shape=(32, 48), dtype=np.uint8):
    """A flat frame for each value."""
    return np.array([np.full(shape, value, dtype) for value in values])


def read(name, **settings):
    """The source, and its frames' images and times."""
    source = Source(name, **settings)
    frames = list(source)
    return source, [frame.image for frame in frames], [frame.time_s for frame in frames]


def means(images):
    return [round(float(image.mean())) for image in images]


def told(source, words):
    return any(words in note for note in source.notes)


def item(**tags):
    data = Dataset()
    data.update(tags)
    return data


def dicom(frames, interpretation="MONOCHROME2", **tags):
    data = item(SOPClassUID=pydicom.uid.XRayAngiographicImageStorage, PatientName="Secret^Name")
    data.file_meta = FileMetaDataset()
    data.set_pixel_data(frames, interpretation, min(8 * frames.itemsize, 12))
    data.update(tags)
    return data


def write_dicom(path, frames, interpretation="MONOCHROME2", **tags):
    dicom(frames, interpretation, **tags).save_as(path, enforce_file_format=True)
    return path


def write_compressed(path, frames, syntax, pieces):
    data = dicom(frames, PixelData=encapsulate(pieces))
    data.file_meta.TransferSyntaxUID, data["PixelData"].VR = syntax, "OB"
    data.save_as(path, enforce_file_format=True)
    return path


def write_video(path, images, codec="libx264", times_ms=None, pixels="yuv420p", prepare=None, **options):
    """At 25 frames a second, unless `times_ms` is given. `prepare` may change the stream first."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options)
        encoder = stream.codec_context
        (encoder.height, encoder.width), encoder.pix_fmt = images[0].shape[:2], pixels
        if times_ms is not None:
            encoder.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "gray" if image.dtype == np.uint8 else "gray16le")
            frame.pts = index if times_ms is None else times_ms[index]
            frame.time_base = Fraction(1, 25 if times_ms is None else 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def cut(path, share=0.6):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    return path
