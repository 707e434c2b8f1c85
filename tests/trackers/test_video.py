import socket
import threading
import traceback
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from footage import cut, levels, means, read, told, write_video

from cathgym.errors import UserError
from cathgym.trackers.io.camera import NewestFrame
from cathgym.trackers.io.sources import Source, is_live

RAMP = levels(*range(20, 240, 20))
NOISE = np.random.default_rng(0).integers(0, 256, (20, 64, 96), np.uint8)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.avi", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.flv", "libx264"),
        ("a.mpg", "mpeg2video"),
        ("a.m2v", "mpeg2video"),
        ("a.wmv", "wmv2"),
    ],
)
def test_times_start_at_zero_and_follow_the_file(tmp_path, name, codec):
    options = {} if codec == "wmv2" else {"bf": "2", "b_strategy": "0"}
    source, images, times = read(write_video(tmp_path / name, RAMP, codec, **options))
    assert means(images) == pytest.approx(means(RAMP), abs=3)
    assert times == pytest.approx(np.arange(len(RAMP)) / 25, abs=1e-3) and not source.notes


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_a_varying_rate_and_a_late_start(tmp_path, name):
    source, _, times = read(write_video(tmp_path / name, RAMP[:4], times_ms=[2000, 2040, 2500, 2520], bf="0"))
    assert times == pytest.approx([0, 0.04, 0.5, 0.52]) and not source.notes


def test_times_rise_where_two_recordings_were_joined(tmp_path):
    path = write_video(tmp_path / "a.ts", RAMP)
    path.write_bytes(2 * path.read_bytes())
    source, _, times = read(path)
    assert times == pytest.approx(np.arange(2 * len(RAMP)) / 25) and told(source, "go back")


@pytest.mark.parametrize(
    ("name", "codec", "pixels"), [("a.h264", "libx264", "yuv420p"), ("a.mjpeg", "mjpeg", "yuvj420p")]
)
def test_a_bare_stream_follows_fps(tmp_path, name, codec, pixels):
    path = write_video(tmp_path / name, RAMP, codec, pixels=pixels)
    for fps, period_s in ((10, 0.1), (None, 1 / 7.5)):
        source, _, times = read(path, fps=fps)
        assert times == pytest.approx(period_s * np.arange(len(RAMP))) and told(source, "no timestamps")


@pytest.mark.parametrize("aspect", [Fraction(4, 3), Fraction(2, 3)])
def test_an_anamorphic_video_gets_square_pixels(tmp_path, aspect):
    image = levels(200, shape=(64, 96))[0]
    image[20:44, 30 : 30 + int(24 / aspect)] = 20  # a square, when shown

    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = aspect

    source, (shown,), _ = read(write_video(tmp_path / "a.mp4", [image], prepare=stretch))
    assert np.ptp(np.argwhere(shown[..., 0] < 110), axis=0).tolist() == [23, 23] and told(source, "not square")


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_video_is_upright(tmp_path, degrees, mirrored):
    path = write_video(
        tmp_path / "a.mp4", NOISE[:2], prepare=lambda stream: stream.set_display_rotation(degrees, mirrored), qp="0"
    )
    turned = np.rot90(NOISE[1], degrees // 90)
    assert np.abs(read(path)[1][1][..., 0].astype(int) - (turned[:, ::-1] if mirrored else turned)).max() <= 2


def test_an_interlaced_video_shows_a_moving_line_once(tmp_path):
    images = levels(*[200] * 6, shape=(64, 96))
    for index, image in enumerate(images):
        for field in (0, 1):
            left = 6 + 14 * index + 7 * field
            image[1 - field :: 2, left : left + 3] = 20  # the bottom field first
    _, shown, times = read(write_video(tmp_path / "a.mp4", images, flags="+ildct+ilme", qp="5"))
    assert times == pytest.approx(np.arange(6) / 25)
    for index in range(1, 5):
        dark = shown[index][8:-8, :, 0] < 110
        assert np.flatnonzero(dark.any(0)).tolist() == np.flatnonzero(dark.all(0)).tolist()
        assert np.flatnonzero(dark.all(0)).mean() == 7 + 14 * index


@pytest.mark.parametrize("pixels", ["gray12le", "gray16le", "yuv420p10le"])
def test_a_deep_video_keeps_its_levels(tmp_path, pixels):
    ramp = np.arange(0, 65536, 128, dtype=np.uint16).reshape(16, 32)
    assert len(np.unique(read(write_video(tmp_path / "a.mkv", [ramp], "ffv1", pixels=pixels))[1][0])) >= 512


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mpeg4"), ("a.mkv", "libx264")])
def test_a_cut_video_says_so(tmp_path, name, codec):
    source, images, _ = read(cut(write_video(tmp_path / name, NOISE, codec)))
    assert 0 < len(images) < len(NOISE) and told(source, "cut short")


def test_sound_that_outlasts_the_picture_is_no_cut_and_old_text_no_fault(tmp_path):
    def add_sound(stream):
        stream.container.metadata["title"] = "Röntgen"
        sound = stream.container.add_stream("pcm_s16le", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        stream.container.mux(sound.encode(silence))

    path = write_video(tmp_path / "a.mkv", RAMP, prepare=add_sound)
    path.write_bytes(path.read_bytes().replace("ö".encode(), "öö".encode("latin-1"), 1))
    source, images, _ = read(path)
    assert len(images) == len(RAMP) and not source.notes


@pytest.mark.parametrize("address", ["me:s3cret@{}/", "me:s3cret@s3cret@{}", "{}/a?pwd=s3cret", "{}/pwd=a@s3cret"])
def test_a_streams_password_reaches_no_message(cli, address):
    with socket.socket() as deaf:  # bound, so that the port is ours, but not listening
        deaf.bind(("127.0.0.1", 0))
        url = "http://" + address.format(f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UserError, match="no picture") as refusal:
            read(url)
        said = "".join(traceback.format_exception(refusal.value)) + cli("track", url, fails=True)
    assert "s3cret" not in said


def test_a_file_under_dev_is_no_camera(monkeypatch):
    monkeypatch.setattr("os.path.isfile", lambda name: name == "/dev/shm/a.mp4")
    assert is_live("/dev/video99") and not is_live("/dev/shm/a.mp4")


@pytest.fixture
def webcam(monkeypatch):
    """Stands in for OpenCV's capture, and keeps what was asked of it."""

    class Capture:
        def __init__(self, device):
            Capture.thread, Capture.asked, Capture.released = threading.current_thread(), [], False
            self._left = iter(NOISE)

        def isOpened(self):
            return True

        def set(self, setting, value):
            Capture.asked.append((setting, value))

        def read(self):
            return True, next(self._left, None)

        def release(self):
            Capture.released = True

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    return Capture


def test_a_webcam_is_asked_for_mjpeg_first_on_the_callers_thread(webcam):
    with closing(NewestFrame(Source("0", 30, (1920, 1080)))):
        assert webcam.thread is threading.current_thread()
    assert webcam.released and webcam.asked == [
        (cv2.CAP_PROP_FOURCC, cv2.VideoWriter_fourcc(*"MJPG")),
        (cv2.CAP_PROP_FRAME_WIDTH, 1920),
        (cv2.CAP_PROP_FRAME_HEIGHT, 1080),
        (cv2.CAP_PROP_FPS, 30),
    ]


def test_track_opens_a_webcam_on_the_main_thread(webcam, cli):
    cli("track", "0", "--frames", 2)
    assert webcam.thread is threading.main_thread() and webcam.released
