import imagecodecs
import numpy as np
import pydicom
import pytest
from footage import cut, dicom, item, levels, means, read, told, write_compressed, write_dicom
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet

from cathgym.errors import UserError
from cathgym.trackers.io.sources import Source

FRAMES = levels(10, 20, 30)
DETECTOR = {"ImagerPixelSpacing": [0.3, 0.3]}
DISTANCES = {"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 800}


@pytest.mark.parametrize(
    ("tags", "scale"),
    [
        (DETECTOR, None),
        (DETECTOR | {"PixelSpacing": [0.3, 0.3]}, None),
        (DETECTOR | {"PixelSpacing": [0.30001, 0.30001]}, None),
        ({"NominalScannedPixelSpacing": [0.3, 0.3], "PixelSpacing": [0.3, 0.3]}, None),
        (DETECTOR | DISTANCES | {"DistanceSourceToPatient": 0}, None),
        (DETECTOR | DISTANCES | {"DistanceSourceToPatient": 1500}, None),
        ({"PixelSpacing": [0, 0]}, None),
        (DETECTOR | {"PixelSpacing": [0.3, 0.3]} | DISTANCES, (0.2, 0.2)),
        (DETECTOR | {"PixelSpacing": [0.3, 0.3], "PixelSpacingCalibrationType": "FIDUCIAL"}, (0.3, 0.3)),
        (DETECTOR | {"PixelSpacing": [0.25, 0.25]} | DISTANCES, (0.25, 0.25)),
        (DETECTOR | {"EstimatedRadiographicMagnificationFactor": 1.5}, (0.2, 0.2)),
        ({"ImagerPixelSpacing": [0.3, 0.6]} | DISTANCES, (0.4, 0.2)),
    ],
)
def test_the_scale_is_the_patients_or_absent_with_a_note(tmp_path, tags, scale):
    source = Source(write_dicom(tmp_path / "a.dcm", FRAMES, **tags))
    assert source.mm_per_px == (scale and pytest.approx(scale))
    assert told(source, "no scale") == (scale is None)


def calibration(spacing):
    return {"ProjectionPixelCalibrationSequence": [item(ObjectPixelSpacingInCenterOfBeam=[spacing, spacing])]}


AT_DETECTOR = {"FramePixelDataPropertiesSequence": [item(**DETECTOR)]}
GEOMETRY = {"XRayGeometrySequence": [item(DistanceSourceToDetector=1200, DistanceSourceToIsocenter=800)]}


@pytest.mark.parametrize(
    ("shared", "own", "scale"),
    [
        (calibration(0.2) | AT_DETECTOR, [{}] * 3, 0.2),
        (AT_DETECTOR, [calibration(0.2)] * 3, 0.2),
        (AT_DETECTOR, [GEOMETRY] * 3, 0.2),
        ({"PixelMeasuresSequence": [item(PixelSpacing=[0.2, 0.2])]}, [{}] * 3, 0.2),
        (AT_DETECTOR, [{}] * 3, None),
        (AT_DETECTOR, [calibration(0.2), calibration(0.2), calibration(0.15)], None),
        (AT_DETECTOR, [calibration(0.2), {}, {}], None),
    ],
)
def test_an_enhanced_file_keeps_scale_and_time_in_functional_groups(tmp_path, shared, own, scale):
    moments = ["20240101235959.950000", "20240101235959.983333", "20240102000000.016667"]
    frames = [
        item(FrameContentSequence=[item(FrameAcquisitionDateTime=moment)], **groups)
        for moment, groups in zip(moments, own, strict=True)
    ]
    tags = {"SharedFunctionalGroupsSequence": [item(**shared)], "PerFrameFunctionalGroupsSequence": frames}
    source, _, times = read(write_dicom(tmp_path / "a.dcm", FRAMES, **tags))
    assert source.mm_per_px == (scale and pytest.approx((scale, scale))) and told(source, "scale") == (scale is None)
    assert times == pytest.approx([0, 1 / 30, 2 / 30], abs=1e-5)


@pytest.mark.parametrize(
    ("tags", "times"),
    [
        ({"FrameTimeVector": [0, 40, 100], "FrameTime": 70}, [0, 0.04, 0.14]),
        ({"FrameTimeVector": [40, 40, 40]}, [0, 0.04, 0.08]),
        ({"FrameTimeVector": [0, 0, 0], "FrameTime": 50, "CineRate": 10}, [0, 0.05, 0.1]),
        ({"FrameTime": 0, "CineRate": 10}, [0, 0.1, 0.2]),
        ({"FrameTimeVector": [0, 40], "CineRate": 0, "AcquisitionTime": "120000"}, None),
    ],
)
def test_times_come_from_the_best_clock_or_from_fps(tmp_path, tags, times):
    path = write_dicom(tmp_path / "a.dcm", FRAMES, **tags)
    assert told(read(path)[0], "no clock") == (times is None)
    source, _, found = read(path, fps=2)
    assert found == pytest.approx(times or [0, 0.5, 1]) and told(source, "--fps is not used") == bool(times)


def test_one_number_fits_pixels_that_are_not_square(tmp_path):
    scaled = write_dicom(tmp_path / "a.dcm", FRAMES, PixelSpacing=[0.2, 0.4])
    assert Source(scaled, mm_per_px=0.3).mm_per_px == pytest.approx((0.6, 0.3))
    for tags in ({"PixelAspectRatio": [1, 2]}, {"ImagerPixelSpacing": [0.2, 0.4]}):
        source, images, _ = read(write_dicom(tmp_path / "b.dcm", FRAMES, **tags), mm_per_px=0.3)
        assert images[0].shape == (32, 96) and source.mm_per_px == (0.3, 0.3) and told(source, "not square")


def series(folder, **columns):
    for index, (name, level) in enumerate(zip("abc", (20, 30, 10), strict=True)):
        write_dicom(folder / name, levels(level)[0], **{tag: values[index] for tag, values in columns.items()})
    return folder


def test_a_series_is_put_in_order(tmp_path):
    source, images, _ = read(series(tmp_path, InstanceNumber=[2, 10, 1]))
    assert means(images) == [10, 20, 30] and told(source, "no clock")
    _, images, times = read(series(tmp_path, InstanceNumber=[1] * 3, AcquisitionTime=["1201", "120100.5", "120059.75"]))
    assert means(images) == [10, 20, 30] and times == pytest.approx([0, 0.25, 0.75])
    assert told(Source(series(tmp_path)), "their names order them")


def test_a_series_has_one_scale_or_none(tmp_path):
    assert Source(series(tmp_path, PixelSpacing=[[0.2, 0.2]] * 3)).mm_per_px == (0.2, 0.2)
    source = Source(series(tmp_path, PixelSpacing=[[0.2, 0.2], [0.2, 0.2], [0.3, 0.3]]))
    assert source.mm_per_px is None and told(source, "scale changes")


def test_a_damaged_file_of_a_series_keeps_its_place_and_a_report_takes_none(tmp_path):
    cut(series(tmp_path, InstanceNumber=[2, 3, 1]) / "a")
    report = dicom(FRAMES)
    del report.Rows, report.PixelData
    report.save_as(tmp_path / "dose", enforce_file_format=True)
    source, images, times = read(tmp_path, fps=1)
    assert means(images) == [10, 30] and times == [0, 2] and told(source, "skipped") and told(source, "dose")


def test_separate_runs_are_not_merged(tmp_path):
    with pytest.raises(UserError, match="2 separate DICOM runs") as refusal:
        Source(series(tmp_path, SeriesInstanceUID=["1.2.3", "1.2.3", "1.2.4"]))
    assert "1.2.3" not in str(refusal.value)
    for name in "abc":
        write_dicom(tmp_path / name, FRAMES, SeriesInstanceUID="1.2.3")
    with pytest.raises(UserError, match="3 separate DICOM runs"):
        Source(tmp_path)


@pytest.mark.parametrize(("previews", "expected"), [(1, [10, 20, 30]), (4, [99] * 4)])
def test_of_dicom_and_images_in_one_folder_the_longer_is_read(tmp_path, previews, expected):
    write_dicom(tmp_path / "run.dcm", FRAMES)
    for index in range(previews):
        Image.fromarray(levels(99)[0]).save(tmp_path / f"preview{index}.jpg")
    source, images, _ = read(tmp_path)
    assert means(images) == expected and told(source, "and not its")


def test_a_stray_dicom_file_does_not_spoil_a_folder_of_images(tmp_path):
    (tmp_path / "report.dcm").write_text("no picture")
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    source, images, _ = read(tmp_path)
    assert means(images) == [10, 20, 30] and told(source, "report.dcm")


def test_a_dicomdir_leads_to_its_files(tmp_path):
    tags = {"PatientID": "1", "StudyDate": "20240101", "StudyTime": "12", "StudyID": "1", "Modality": "XA"}
    tags |= {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "SeriesNumber": 1, "InstanceNumber": 1}
    disc = FileSet()
    disc.add(write_dicom(tmp_path / "a.dcm", FRAMES, **tags))
    disc.write(tmp_path / "disc")
    assert means(read(tmp_path / "disc")[1]) == means(read(tmp_path / "disc" / "DICOMDIR")[1]) == [10, 20, 30]
    disc.add(write_dicom(tmp_path / "b.dcm", FRAMES, **tags))
    disc.write()
    with pytest.raises(UserError, match=r"2 separate DICOM runs, such as .*IM0"):
        Source(tmp_path / "disc" / "DICOMDIR")


@pytest.mark.parametrize("form", ["deflated", "no preamble", "bare implicit", "bare explicit", "big endian", "RLE"])
def test_every_encoding_gives_the_same_frames(tmp_path, form):
    frames, path = levels(10, 2000, 4000, dtype=np.uint16), tmp_path / "IM1"
    data = dicom(frames)
    if form == "deflated":
        data.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    elif form == "big endian":
        data.file_meta.TransferSyntaxUID, data.PixelData = uid.ExplicitVRBigEndian, frames.byteswap().tobytes()
    elif form == "RLE":
        data.compress(uid.RLELossless)
    if form.startswith("bare"):
        del data.file_meta
        data.save_as(path, implicit_vr=form == "bare implicit")
    else:
        pydicom.dcmwrite(path, data, enforce_file_format=True)
    if form == "no preamble":
        path.write_bytes(path.read_bytes()[132:])
    _, images, _ = read(path)
    assert np.array_equal(images, frames) and images[0].dtype == np.uint16


@pytest.mark.parametrize("frames", [levels(300, 2000, 4000, dtype=np.uint16), FRAMES], ids=["12 bits", "8 bits"])
def test_extended_jpeg(tmp_path, frames):
    pieces = [imagecodecs.jpeg8_encode(frame, 95) for frame in frames]
    path = write_compressed(tmp_path / "a.dcm", frames, uid.JPEGExtended12Bit, pieces)
    assert means(read(path)[1]) == pytest.approx(means(frames), abs=1)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k")),
    ],
)
def test_the_newer_jpeg_codecs(tmp_path, syntax, encode):
    path = write_compressed(tmp_path / "a.dcm", FRAMES, syntax, [encode(frame) for frame in FRAMES])
    assert np.array_equal(read(path)[1], FRAMES)


def test_a_missing_codec_is_not_called_a_cut(tmp_path):
    with pytest.raises(UserError, match="compressed in a way"):
        read(write_compressed(tmp_path / "a.dcm", FRAMES, uid.MPEG2MPML, [b"film"]))


def test_a_palette_is_applied(tmp_path):
    tags = {}
    for colour, table in zip(
        ("Red", "Green", "Blue"), (255 - np.arange(256), np.arange(256), np.zeros(256)), strict=True
    ):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = (257 * table).astype("<u2").tobytes()
    _, images, _ = read(write_dicom(tmp_path / "a.dcm", FRAMES, "PALETTE COLOR", **tags))
    assert (images[1] == 257 * np.array([235, 20, 0])).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
@pytest.mark.parametrize("tags", [{"interpretation": "MONOCHROME1"}, {"RescaleSlope": -1, "RescaleIntercept": 0}])
def test_an_inverted_file_is_turned_back(tmp_path, dtype, tags):
    _, images, _ = read(write_dicom(tmp_path / "a.dcm", FRAMES.astype(dtype), **tags))
    assert np.diff(means(images)).tolist() == [-10, -10]


def test_a_malformed_tag_is_absent_and_reaches_no_log(cli, tmp_path, recwarn, caplog):
    path = write_dicom(tmp_path / "a.dcm", FRAMES, FrameTime="123456", AcquisitionTime="123456", CineRate="123456")
    path.write_bytes(path.read_bytes().replace(b"123456", b"Secret"))
    said = cli("track", path) + cli.err + caplog.text + "".join(str(warning.message) for warning in recwarn)
    assert "no clock" in said and "Secret" not in said
