"""Our own segmenters, and loading any segmenter by its name."""

from pathlib import Path
from typing import Any

import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.segmentation.foreign import EXPECTED, OnnxFunction, UserSegmenter
from cathgym.trackers.segmentation.manifest import FEATURES_INPUT, ONNX, SegmenterManifest, segmenter_folder
from cathgym.trackers.segmentation.maps import Segmenter, padded, segment_in_tiles
from cathgym.trackers.segmentation.onnx_model import OnnxModel
from cathgym.trackers.segmentation.preprocess import PreparedFrame, contrast_features, paper_features
from cathgym.user_code import CODE_FORM, is_code, load_code, name_of


class CompactSegmenter:
    """The compact network. It also marks tips, and reads any part of a frame."""

    def __init__(self, folder: Path, classes: int) -> None:
        self.folder, self.classes = folder, classes
        self._model = OnnxModel(folder / ONNX)

    def __call__(self, grey: np.ndarray, white: float) -> np.ndarray:
        features = contrast_features(padded(grey, 16), white)[None, : self._model.input_shape[1]]
        return self._model(features)[0, :, : grey.shape[0], : grey.shape[1]]

    def segment(self, prepared: PreparedFrame) -> np.ndarray:
        return self(prepared.grey, prepared.white)


class TorchSegmenter:
    """The paper's networks, on CUDA where there is one."""

    def __init__(self, folder: Path, classes: int) -> None:
        from cathgym.trackers.segmentation.networks import choose_device, load_network

        self.classes = classes
        self._device = choose_device("auto")
        self._network = load_network(folder).to(self._device).requires_grad_(False)

    def __call__(self, grey: np.ndarray, white: float) -> np.ndarray:
        import torch

        features = torch.from_numpy(paper_features(padded(grey, 32), white)).to(self._device)
        shares = self._network(features[None]).softmax(1)[0, :, : grey.shape[0], : grey.shape[1]].cpu().numpy()
        catheter = shares[1] / (shares[1] + shares[2] + 1e-12) if self.classes == 3 else 0 * shares[0]
        return np.stack([1 - shares[0], catheter])

    def segment(self, prepared: PreparedFrame) -> np.ndarray:
        return segment_in_tiles(self, prepared.grey, prepared.white)


def load_segmenter(segmenter: Any) -> Segmenter:
    """`bundled`, a segmenter's folder, an .onnx file, or a function of a frame, given as such or as CODE."""
    if isinstance(segmenter, CompactSegmenter | TorchSegmenter | UserSegmenter):
        return segmenter
    if is_code(segmenter) or not isinstance(segmenter, str | Path):
        return UserSegmenter(load_code(segmenter, "segmenter", EXPECTED), name_of(segmenter))
    path = segmenter_folder(segmenter)
    if path.suffix.lower() == ".onnx" and path.is_file():
        model = OnnxModel(path)
        if model.input_name != FEATURES_INPUT or path.name != ONNX:
            return UserSegmenter(OnnxFunction(model), name_of(segmenter))
        path = path.parent  # it is one of ours, which its manifest describes
    if not path.is_dir():
        raise UserError(f"segmenter {str(segmenter)!r} is not bundled, a folder, an existing .onnx file, {CODE_FORM}")
    manifest = SegmenterManifest.read(path)
    return (CompactSegmenter if manifest.architecture == "compact" else TorchSegmenter)(path, manifest.classes)
