"""Video files and network streams, through PyAV. OpenCV's reader hides their timestamps and interlacing."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter

from cathgym.errors import UserError
from cathgym.trackers.io.readers.clip import Clip, Notes, Picture, check_size, squared, upright

OPEN_S, READ_S = 10.0, 5.0  # how long a stream may keep us waiting
CUT_GAPS = 1.5  # a video is cut short if it ends this many of its longest gaps between frames too early
Timed = tuple[Any, float | None]  # a decoded frame, and its time in seconds


def without_secrets(url: str) -> str:
    """The scheme and the host. Cameras take passwords before the host, in the path and in the query."""
    scheme, _, rest = url.partition("://")
    authority = re.split("[/?#]", rest)[0]
    # With an @ further on, what looks like the host may be part of a password.
    return f"{scheme}://{'...' if '@' in rest[len(authority) :] else authority.rpartition('@')[2]}"


class Stream(Clip):
    def __init__(self, url: str, notes: Notes) -> None:
        self._url, self._name, self._notes = url, without_secrets(url), notes

    def pictures(self) -> Iterator[Picture]:
        problem = f"camera {self._name} gives no picture: check that it is connected and free"
        with _open(self._url, problem, timeout=(OPEN_S, READ_S), options={"rtsp_flags": "prefer_tcp"}) as container:
            stream = _video_stream(container, self._name, problem)
            stream.codec_context.thread_count = 1  # decoder threads hold frames back
            frames = ((frame, None) for frame in _decoded(stream, self._name, self._notes))
            yield from _as_shown(frames, stream, self._name, self._notes)


class VideoFile(Clip):
    def __init__(self, path: Path, notes: Notes) -> None:
        self._path, self._name, self._notes = path, str(path), notes

    def pictures(self) -> Iterator[Picture]:
        problem = f"{self._name} is cut short or not a video"
        with _open(str(self._path.resolve()), problem) as container:  # an absolute path cannot be read as a protocol
            stream = _video_stream(container, self._name, problem)
            stream.codec_context.thread_type = "AUTO"
            self.count = stream.frames or round(_promised_s(stream) * (stream.guessed_rate or 0)) or None
            decoded = _decoded(stream, self._name, self._notes)
            if _has_clock(container.format):
                frames = self._timed(decoded, stream)
            else:
                self._notes.add(f"{self._name} is a bare stream with no timestamps, so its times follow --fps")
                frames = ((frame, None) for frame in decoded)
            yield from _as_shown(frames, stream, self._name, self._notes)

    def _timed(self, frames: Iterator[Any], stream: Any) -> Iterator[Timed]:
        """Times start at 0 and always rise."""
        period_s = float(1 / (stream.guessed_rate or 1))
        # AVI has no presentation times. FFmpeg's guesses come in the order of decoding.
        by_decoding = stream.container.format.name == "avi" and stream.codec_context.has_b_frames
        count, time_s, zero_s, longest_gap_s = 0, 0.0, 0.0, period_s
        for count, frame in enumerate(frames, 1):
            stamp = frame.dts if by_decoding else frame.pts
            stamp_s = None if stamp is None else float(stamp * stream.time_base)
            if count == 1:
                zero_s = stamp_s or 0.0
            elif stamp_s is None:
                time_s += period_s
            elif stamp_s - zero_s <= time_s:
                self._notes.add(f"the timestamps of {self._name} repeat or go back; there, times follow its frame rate")
                time_s += period_s
                zero_s = stamp_s - time_s
            else:
                longest_gap_s, time_s = max(longest_gap_s, stamp_s - zero_s - time_s), stamp_s - zero_s
            yield frame, time_s
        promised_s = _promised_s(stream)
        last_s = time_s + max(zero_s, 0)  # some containers count their length from 0, not from the first frame
        if count and count != stream.frames and promised_s - last_s > CUT_GAPS * longest_gap_s:
            self._notes.add(
                f"{self._name} is cut short: it ends after {count} frames, at {time_s:.2f} of {promised_s:.2f} s"
            )


def _open(address: str, problem: str, **settings: Any) -> Any:
    try:
        return av.open(address, **settings)
    except av.FFmpegError:
        raise UserError(problem) from None  # FFmpeg's own message quotes the address


def _video_stream(container: Any, name: str, problem: str) -> Any:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise UserError(problem)
    check_size(name, stream.codec_context.width, stream.codec_context.height)
    return stream


def _has_clock(container_format: Any) -> bool:
    """FFmpeg makes up 25 frames a second for a bare stream. Only MPEG-1 and MPEG-2 always state their rate."""
    name, bare = container_format.name, container_format.flags & av.format.Flags.no_timestamps.value
    return name == "mpegvideo" or not (bare or name.endswith("_pipe"))


def _promised_s(stream: Any) -> float:
    """The length of the picture by the file's header, or 0. The container's length may be that of its sound."""
    container = stream.container
    if container.format.name == "avi":  # FFmpeg shortens a cut AVI's duration to fit
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if tagged := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska
        hours, minutes, seconds = map(float, tagged.groups())
        return 3600 * hours + 60 * minutes + seconds
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0


def _decoded(stream: Any, name: str, notes: Notes) -> Iterator[Any]:
    damaged = f"{name} is damaged or cut short: some frames are missing or wrong"
    try:
        for packet in stream.container.demux(stream):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                notes.add(damaged)
                continue
            if any(frame.is_corrupt for frame in frames):
                notes.add(damaged)
            yield from frames
    except av.FFmpegError:
        notes.add(f"{name} broke off before its end")


def _as_shown(frames: Iterator[Timed], stream: Any, name: str, notes: Notes) -> Iterator[Picture]:
    """Whole, upright pictures with square pixels."""
    converter, aspect, turn = VideoReformatter(), float(stream.sample_aspect_ratio or 1), None
    for (*_, interlaced), alike in groupby(frames, lambda timed: _layout(timed[0])):
        for frame, time_s in _deinterlaced(alike, stream) if interlaced else alike:
            turn = turn or _turn(frame)
            yield Picture(upright(squared(_pixels(frame, converter), aspect, name, notes), *turn), time_s)


def _layout(frame: Any) -> tuple[int, int, str, bool]:
    return frame.width, frame.height, frame.format.name, frame.interlaced_frame


def _deinterlaced(frames: Iterator[Timed], stream: Any) -> Iterator[Timed]:
    """Each frame at the moment of its first field. With both fields, a moving wire is two dotted lines."""
    graph, times = av.filter.Graph(), deque[float | None]()

    def ready() -> Iterator[Timed]:
        while True:
            try:
                yield graph.pull(), times.popleft()
            except (av.BlockingIOError, av.EOFError):
                return

    for frame, time_s in frames:
        if not graph.configured:
            source = graph.add_buffer(None, frame.width, frame.height, frame.format, time_base=stream.time_base)
            graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
        times.append(time_s)
        graph.push(frame)
        yield from ready()
    graph.push(None)
    yield from ready()


def _pixels(frame: Any, converter: VideoReformatter) -> np.ndarray:
    """Deep frames keep their depth, and deep grey its very levels."""
    deep = max(component.bits for component in frame.format.components) > 8
    if deep and re.fullmatch(r"gray\d+le", frame.format.name):
        rows = np.frombuffer(frame.planes[0], "<u2").reshape(frame.height, -1)
        return rows[:, : frame.width].copy()
    return converter.reformat(frame, format="rgb48le" if deep else "rgb24").to_ndarray()


def _turn(frame: Any) -> tuple[bool, bool, bool]:
    """The arguments of `upright`, from the matrix by which a phone says how it was held."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, False, False
    (x_from_x, y_from_x, _), (x_from_y, y_from_y, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    if abs(y_from_x) > abs(x_from_x):
        return True, x_from_y < 0, y_from_x < 0
    return False, x_from_x < 0, y_from_y < 0
