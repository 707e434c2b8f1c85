import threading
import time
from contextlib import closing

import cv2
import numpy as np
import pytest
from footage import cut, write_dicom

from cathgym.trackers import Tracker
from cathgym.trackers.io.camera import NewestFrame
from cathgym.trackers.io.live_view import LiveView
from cathgym.trackers.io.sources import Frame, Source
from cathgym.trackers.pipeline import Pipeline


def tips(source):
    return np.array([result.points_px for _, result in Pipeline(Source(source), Tracker("bottom"))])


def test_all_forms_of_a_clip_give_the_same_tips(clip, video, tmp_path):
    deep, folder = clip[0].astype(np.uint16) * 16, tmp_path / "Röntgen 画像"
    folder.mkdir()
    for i, frame in enumerate(deep):
        cv2.imencode(".png", frame)[1].tofile(folder / f"Frame{i}.{'PNG' if i % 2 else 'png'}")
    for stray in ("notes.txt", "._Frame1.png", "Thumbs.db"):
        (folder / stray).write_text("stray")
    cv2.imwritemulti(str(tmp_path / "stack.tif"), list(deep))
    options = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    writer = cv2.VideoWriter(
        str(tmp_path / "deep.mkv"), cv2.CAP_FFMPEG, cv2.VideoWriter_fourcc(*"FFV1"), 15, (512, 512), options
    )
    for frame in deep:
        writer.write(frame)
    writer.release()
    forms = [folder, tmp_path / "stack.tif", tmp_path / "deep.mkv", write_dicom(tmp_path / "IM1", deep)]
    expected = tips(video)
    for form in [*forms, write_dicom(tmp_path / "inverse.dcm", 4095 - deep, "MONOCHROME1")]:
        assert tips(form) == pytest.approx(expected, abs=0.1), form


def test_video_times_come_from_the_file(video):
    source = Source(video)
    assert [frame.time_s for frame in source] == pytest.approx(np.arange(12) / 15, abs=1e-3)
    assert not source.notes


def test_real_jpeg_lossless_dicom(shared):
    frames = list(Source(shared / "real/XA-MONO2-8-12x-catheter.dcm"))
    assert len(frames) == 12 and frames[1].time_s == pytest.approx(0.033)


def test_cut_files_give_their_frames_and_say_so(clip, video, tmp_path):
    for path in (video, write_dicom(tmp_path / "a.dcm", clip[0].astype(np.uint16))):
        source = Source(cut(path))
        assert 4 < len(list(source)) < 12
        assert any("cut short" in note for note in source.notes)


def frames_of(images, period_s=0.0):
    for i, image in enumerate(images):
        time.sleep(period_s)
        yield Frame(i, time.monotonic(), image)


def pipeline_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("pipeline")]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_pipeline_equals_update_and_keeps_order(clip, preset):
    tracker, pipeline = (
        Tracker("bottom", preset=preset),
        Pipeline(frames_of(clip[0]), Tracker("bottom", preset=preset)),
    )
    for i, (frame, result) in enumerate(pipeline):
        assert frame.index == i
        np.testing.assert_array_equal(result.points_px, tracker.update(frame.image).points_px)
    assert i == 11 and set(pipeline.latency_ms()) == {"read", "preprocess", "infer", "postprocess", "total"}


@pytest.mark.parametrize("stage", ["preprocess", "infer", "postprocess"])
def test_an_error_in_any_stage_ends_all_threads_after_the_earlier_frames(clip, stage):
    tracker, calls, seen = Tracker("bottom", preset="paper"), iter(range(99)), []
    step = getattr(tracker, stage)
    setattr(tracker, stage, lambda value: step(value) if next(calls) < 3 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        seen.extend(frame.index for frame, _ in Pipeline(frames_of(clip[0]), tracker))
    assert seen == [0, 1, 2] and not pipeline_threads()


def test_a_live_pipeline_keeps_the_newest(clip):
    indices = []
    for frame, _ in Pipeline(frames_of([clip[0][0]] * 60, 0.005), Tracker("bottom"), live=True):
        indices.append(frame.index)
        time.sleep(0.1)
    assert indices == sorted(indices) and len(indices) < 30 and indices[-1] == 59


def test_a_slow_reader_of_a_fast_stream_gets_fresh_frames():
    sent, done = [0], threading.Event()

    def film():
        while not done.wait(1 / 30):
            sent[0] += 1
            view.show(np.full((64, 64, 3), 2 * sent[0] % 256, np.uint8))

    with closing(LiveView()) as view:
        threading.Thread(target=film, daemon=True).start()
        with closing(NewestFrame(Source(view.url))) as camera:
            lags = []
            for _ in range(10):
                time.sleep(0.2)
                lags.append((sent[0] - camera.after(0, 0)[0].mean() / 2 + 2) % 128 - 2)
        done.set()
    assert np.median(lags[-5:]) <= 3


def test_the_live_view_needs_its_secret():
    with closing(LiveView()) as view, pytest.raises(ValueError, match="no picture"):
        next(iter(Source(view.url.rpartition("/")[0] + "/guess")))
