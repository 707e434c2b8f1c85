"""A camera on this machine, through OpenCV."""

from collections.abc import Iterator
from typing import Any

import cv2

from cathgym.errors import UserError
from cathgym.trackers.io.readers.clip import Clip, Picture, as_rgb


class Webcam(Clip):
    def __init__(self, name: str, fps: float | None, size_px: tuple[int, int] | None) -> None:
        self._name, self._fps, self._size_px = name, fps, size_px

    def pictures(self) -> Iterator[Picture]:
        """Opens the camera now, on the caller's thread: macOS asks for permission only from the main one."""
        capture = cv2.VideoCapture(int(self._name) if self._name.isdigit() else self._name)
        if not capture.isOpened():
            raise UserError(
                f"camera {self._name} gives no picture: check that it is connected and free, "
                "and that this program may use it"
            )
        width, height = self._size_px or (None, None)
        # The format comes first. V4L2 would otherwise keep YUYV, of which USB carries few HD frames a second.
        for setting, value in (
            (cv2.CAP_PROP_FOURCC, cv2.VideoWriter_fourcc(*"MJPG")),
            (cv2.CAP_PROP_FRAME_WIDTH, width),
            (cv2.CAP_PROP_FRAME_HEIGHT, height),
            (cv2.CAP_PROP_FPS, self._fps),
        ):
            if value:
                capture.set(setting, value)
        return _captured(capture)


def _captured(capture: Any) -> Iterator[Picture]:
    try:
        while (image := capture.read()[1]) is not None:
            yield Picture(as_rgb(image))
    finally:
        capture.release()
