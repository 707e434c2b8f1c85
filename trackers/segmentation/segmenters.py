"""Segmenters: grey pictures in, probability maps out."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.segmentation.manifest import ONNX, SegmenterManifest, segmenter_folder
from cathgym.trackers.segmentation.preprocess import contrast_features, paper_features

# The channels of a segmenter's maps. The last two are optional.
DEVICE, IS_CATHETER, FREE_END, JUNCTION = range(4)
TILE_PX, TILE_STEP_PX, TILED_FROM_PX = 512, 256, 1024


class Segmenter(Protocol):
    classes: int  # 2: background and device. 3: background, catheter and guidewire
    marks_tips: bool  # whether its maps include FREE_END and JUNCTION

    def __call__(self, grey: np.ndarray, white: float) -> np.ndarray:
        """Maps (2 or 4, H, W) for a picture whose bright level is `white`."""


def _padded(grey: np.ndarray, multiple: int) -> np.ndarray:
    below, right = -grey.shape[0] % multiple, -grey.shape[1] % multiple
    return cv2.copyMakeBorder(grey, 0, below, 0, right, cv2.BORDER_REPLICATE) if below or right else grey


@lru_cache(maxsize=4)
def _session(model: bytes, threads: int) -> Any:
    # onnxruntime reports usage unless told not to before it loads, and this product sees patient images.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxSegmenter:
    """The compact network, on one thread: windows are too small to share, and workers each take a core."""

    marks_tips = True

    def __init__(self, folder: Path, classes: int) -> None:
        self.classes = classes
        model = (folder / ONNX).read_bytes()
        try:
            self._session = _session(model, 1)
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"{folder / ONNX} is not a usable model ({type(error).__name__})") from None

    def __call__(self, grey: np.ndarray, white: float) -> np.ndarray:
        features = contrast_features(_padded(grey, 16), white)[: self._session.get_inputs()[0].shape[1]]
        return self._session.run(None, {"features": features[None]})[0][0, :, : grey.shape[0], : grey.shape[1]]


class TorchSegmenter:
    """The paper's networks, on CUDA where there is one."""

    marks_tips = False

    def __init__(self, folder: Path, classes: int) -> None:
        from cathgym.trackers.segmentation.networks import choose_device, load_network

        self.classes = classes
        self._device = choose_device("auto")
        self._network = load_network(folder).to(self._device).requires_grad_(False)

    def __call__(self, grey: np.ndarray, white: float) -> np.ndarray:
        import torch

        features = torch.from_numpy(paper_features(_padded(grey, 32), white)).to(self._device)
        shares = self._network(features[None]).softmax(1)[0, :, : grey.shape[0], : grey.shape[1]].cpu().numpy()
        catheter = shares[1] / (shares[1] + shares[2] + 1e-12) if self.classes == 3 else 0 * shares[0]
        return np.stack([1 - shares[0], catheter])


def load_segmenter(segmenter: str | Path | Segmenter) -> Segmenter:
    """`bundled`, a folder from `cathgym segmenter train`, or a segmenter itself."""
    if not isinstance(segmenter, str | Path):
        return segmenter
    folder = segmenter_folder(segmenter)
    manifest = SegmenterManifest.read(folder)
    return (OnnxSegmenter if manifest.architecture == "compact" else TorchSegmenter)(folder, manifest.classes)


def segment_in_tiles(segmenter: Segmenter, grey: np.ndarray, white: float) -> np.ndarray:
    """As the paper treats large frames: overlapping windows, averaged."""
    if min(grey.shape) < TILED_FROM_PX:
        return segmenter(grey, white)
    total = np.zeros((4 if segmenter.marks_tips else 2, *grey.shape), np.float32)
    count = np.zeros(grey.shape, np.float32)
    tops, lefts = ([*range(0, size - TILE_PX, TILE_STEP_PX), size - TILE_PX] for size in grey.shape)
    for top in tops:
        for left in lefts:
            tile = np.s_[..., top : top + TILE_PX, left : left + TILE_PX]
            total[tile] += segmenter(grey[tile], white)
            count[tile] += 1
    return total / count


def segment_region(
    segmenter: Segmenter, grey: np.ndarray, white: float, region: tuple[slice, slice]
) -> np.ndarray | None:
    """Maps of the whole picture that are empty outside `region`. None if it holds no device, or one runs out of it."""
    rows, columns = region
    part = segmenter(grey[region], white)
    device = part[DEVICE] > 0.5
    rims = (device[:4], device[-4:], device[:, :4], device[:, -4:])
    cut = (rows.start > 0, rows.stop < grey.shape[0], columns.start > 0, columns.stop < grey.shape[1])
    if not device.any() or any(is_cut and rim.any() for rim, is_cut in zip(rims, cut, strict=True)):
        return None
    maps = np.zeros((len(part), *grey.shape), np.float32)
    maps[:, rows, columns] = part
    return maps


def segment_flipped(segmenter: Segmenter, grey: np.ndarray, white: float, upright: np.ndarray) -> np.ndarray:
    """The mean of the `upright` maps and those of three turned copies. Chance responses rarely survive it."""
    total = upright + segmenter(grey[::-1, ::-1].copy(), white)[:, ::-1, ::-1]
    total += segmenter(grey.T.copy(), white).transpose(0, 2, 1)
    total += segmenter(grey.T[::-1, ::-1].copy(), white)[:, ::-1, ::-1].transpose(0, 2, 1)
    return total / 4
