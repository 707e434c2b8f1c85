"""A pydicom plugin for 12-bit JPEG, which its other plugins under a permissive licence refuse."""

from typing import Any

import imagecodecs


def is_available(uid: str) -> bool:
    return True


def decode_frame(data: bytes, runner: Any) -> bytes:
    if runner.bits_stored <= 8 or runner.samples_per_pixel != 1:
        raise NotImplementedError("only deep grey frames are decoded here")
    return imagecodecs.jpeg8_decode(data).astype("<u2").tobytes()
