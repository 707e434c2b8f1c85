import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile
from footage import cut, levels, means, read, told
from PIL import Image, ImageOps

from cathgym.errors import UserError
from cathgym.trackers.io.sources import Source, first_image, read_images
from cathgym.trackers.segmentation.preprocess import check_frame

STACK = levels(10, 20, 30, 40, 50, dtype=np.uint16)
NOISE = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"metadata": None, "compression": "lzw"},
        {"bigtiff": True, "byteorder": ">", "tile": (16, 16), "compression": "zstd"},
        {"imagej": True},
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"truncate": True},
        {"ome": True, "metadata": {"axes": "TYX"}},
    ],
    ids=str,
)
def test_every_kind_of_stack_gives_all_its_frames(tmp_path, settings):
    tifffile.imwrite(tmp_path / "a.tif", STACK, **settings)
    source, images, times = read(tmp_path / "a.tif", fps=2)
    assert np.array_equal(images, STACK) and images[0].dtype == np.uint16 and times[-1] == 2 and not source.notes


def write_pages(path, pages):
    with tifffile.TiffWriter(path) as tiff:
        for page in pages:
            tiff.write(page)
    return path


@pytest.mark.parametrize("settings", [{"imagej": True}, {"imagej": True, "truncate": True}, {}, None], ids=str)
def test_a_cut_stack_gives_its_frames_and_says_so(tmp_path, settings):
    path = tmp_path / "a.tif"
    write_pages(path, STACK) if settings is None else tifffile.imwrite(path, STACK, **settings)
    source, images, _ = read(cut(path, 0.7))
    assert means(images) == [10, 20, 30] and told(source, "cut short")


def test_a_stack_streams(tmp_path):
    page = np.zeros((512, 512), np.uint16)
    source = Source(write_pages(tmp_path / "a.tif", [page] * 60))
    tracemalloc.start()
    count, (_, peak) = sum(1 for _ in source), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 60 and peak < 10 * page.nbytes


def test_imagej_gives_its_interval_but_not_its_scale(tmp_path):
    metadata = {"axes": "TYX", "finterval": 40, "tunit": "ms", "unit": "mm"}
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, resolution=(5, 5), metadata=metadata)
    source, _, times = read(tmp_path / "a.tif")
    assert times[1] == pytest.approx(0.04) and source.mm_per_px is None and told(source, "scale")
    assert read(tmp_path / "a.tif", fps=2)[2][1] == 0.5


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}], ids=str)
def test_the_channels_of_a_hyperstack_are_not_taken_for_frames(tmp_path, kind):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([STACK, STACK], 1), metadata={"axes": "TCYX"}, **kind)
    with pytest.raises(UserError, match="hyperstack of 5 by 2"):
        read(tmp_path / "a.tif")


def test_a_thumbnail_is_no_frame(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(STACK[0, :16, :24], subfiletype=1, metadata=None)
        tiff.write(STACK, metadata=None)
    assert np.array_equal(read(tmp_path / "a.tif")[1], STACK)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize("layout", ["grey", "rgb", "planar"])
def test_a_tiff_of_any_number_type(tmp_path, dtype, layout):
    image = (NOISE[..., 0] if layout == "grey" else NOISE).astype(dtype)
    stored = np.moveaxis(image, 2, 0) if layout == "planar" else image
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack" if layout == "grey" else "rgb")
    assert np.array_equal(check_frame(first_image(tmp_path / "a.tif")), image)


@pytest.mark.parametrize("mode", ["P", "CMYK", "RGBA", "LA", "1"])
def test_a_tiffs_colours_are_those_that_a_viewer_shows(tmp_path, mode):
    picture = Image.fromarray(NOISE).convert(mode)
    picture.save(tmp_path / "a.tif")
    assert np.array_equal(first_image(tmp_path / "a.tif"), picture.convert("L" if mode in ("LA", "1") else "RGB"))


def test_a_tiff_whose_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", NOISE[..., 0], photometric="miniswhite")
    assert np.array_equal(first_image(tmp_path / "a.tif"), 255 - NOISE[..., 0])


@pytest.mark.parametrize("suffix", ["tif", "jpg", "png"])
def test_a_picture_is_turned_as_its_file_says(tmp_path, suffix):
    picture, path = Image.fromarray(NOISE[..., 0]), tmp_path / f"a.{suffix}"
    for orientation in range(1, 9):
        picture.getexif()[0x0112] = orientation
        picture.save(path, exif=picture.getexif(), **({"quality": 100} if suffix == "jpg" else {}))
        assert first_image(path) == pytest.approx(np.array(ImageOps.exif_transpose(picture)), abs=2), orientation


def test_pixels_that_are_not_square_are_corrected_or_noted(tmp_path):
    for name in ("a.tif", "a.png", "a.jpg"):
        Image.fromarray(NOISE).save(tmp_path / name, dpi=(100, 200))
        source, images, _ = read(tmp_path / name)
        assert told(source, "not square") and images[0].shape[1] == (96 if name == "a.tif" else 48)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_has_its_own_times(tmp_path, suffix):
    first, *rest = map(Image.fromarray, levels(10, 120, 230))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, duration=[40, 100, 60], lossless=True)
    source, images, times = read(tmp_path / f"a.{suffix}")
    assert means(images) == [10, 120, 230] and times == pytest.approx([0, 0.04, 0.14]) and not source.notes


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_a_cut_animation_says_so(tmp_path, suffix):
    first, *rest = map(Image.fromarray, np.moveaxis(NOISE, 2, 0))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=rest, duration=40)
    source, images, _ = read(cut(tmp_path / f"a.{suffix}"))
    assert len(images) == 1 and told(source, "cut short")


def test_a_jpeg_decodes_exactly_as_in_opencv(tmp_path):
    data = cv2.imencode(".jpg", NOISE)[1]
    data.tofile(tmp_path / "a.jpg")
    assert np.array_equal(read_images(tmp_path / "a.jpg")[0], cv2.imdecode(data, cv2.IMREAD_COLOR)[..., ::-1])


def write_folder(folder, **images):
    for name, image in images.items():
        Image.fromarray(image).save(folder / f"{name}.png")
    return folder


def test_an_icon_takes_no_frames_place_and_a_damaged_frame_keeps_its_own(tmp_path):
    write_folder(tmp_path, a_icon=NOISE[:8, :8], f1=STACK[0], f2=STACK[1], f3=STACK[2])
    (tmp_path / "f2.png").write_text("damaged")
    source, images, times = read(tmp_path, fps=1, mm_per_px=0.4)
    assert means(images) == [10, 30] and times == [0, 2] and told(source, "a_icon.png") and told(source, "f2.png")


def test_frames_of_mixed_sizes_have_no_one_scale(tmp_path):
    source, images, _ = read(write_folder(tmp_path, f1=NOISE, f2=NOISE[:16, :24]))
    assert len(images) == 2 and told(source, "differ in size")
    with pytest.raises(UserError, match=r"f2\.png is 24x16 and the first frame 48x32"):
        read(tmp_path, mm_per_px=0.4)


def test_track_gives_no_millimetres_across_a_change_of_size(cli, tmp_path):
    (tmp_path / "in").mkdir()
    write_folder(tmp_path / "in", f1=NOISE, f2=NOISE[:16, :24])
    assert "f2.png" in cli("track", "in", "--mm-per-px", 0.4, fails=True)


def test_the_assumed_rate_is_told_even_if_the_clip_is_left_early(cli, tmp_path):
    cli("track", write_pages(tmp_path / "a.tif", STACK), "--frames", 2)
    assert "no clock" in cli.err


def test_a_page_past_the_limit_is_refused_by_its_header(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(16, 9000), dtype=np.uint8)
    with pytest.raises(UserError, match="past the limit"):
        read(tmp_path / "a.tif")
