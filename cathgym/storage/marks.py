"""The mark by which we know our own pictures and videos from a user's. Each format carries it as a comment.

It stands at the file's end, so a copy keeps it, and a program that edits the file drops it or moves it.
"""

import os
import zlib
from collections.abc import Callable
from pathlib import Path

MARK_WITHIN = 128  # bytes from the end


def _png_text(text: bytes) -> bytes:
    chunk = b"tEXt" + b"Comment\0" + text
    return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)


def _jpeg_comment(text: bytes) -> bytes:
    return b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text


def _matroska_void(text: bytes) -> bytes:
    return bytes([0xEC, 0x80 | len(text)]) + text


# How each format wraps a comment, and how many closing bytes must stay behind it.
COMMENTS: dict[str, tuple[Callable[[bytes], bytes], int]] = {
    ".png": (_png_text, 12),
    ".jpg": (_jpeg_comment, 2),
    ".jpeg": (_jpeg_comment, 2),
    ".gif": (lambda text: b"\x21\xfe" + bytes([len(text)]) + text + b"\0", 1),
    ".svg": (lambda text: b"<!-- " + text + b" -->\n", 0),
    ".pdf": (lambda text: b"% " + text + b"\n", 0),
    ".mp4": (lambda text: (len(text) + 8).to_bytes(4) + b"free" + text, 0),
    ".avi": (lambda text: b"JUNK" + len(text).to_bytes(4, "little") + text + b"\0" * (len(text) % 2), 0),
    ".mkv": (_matroska_void, 0),
    ".webm": (_matroska_void, 0),
}


def _text(kind: str) -> bytes:
    return f"Written by CathTrack as: {kind}.".encode()


def mark(path: Path, kind: str) -> None:
    wrap, closing_bytes = COMMENTS[path.suffix.lower()]
    with path.open("r+b") as file:
        end = file.seek(-closing_bytes, os.SEEK_END)
        closing = file.read()
        file.seek(end)
        file.write(wrap(_text(kind)) + closing)


def is_marked(path: Path, kind: str) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - MARK_WITHIN, 0))
        return _text(kind) in file.read()
