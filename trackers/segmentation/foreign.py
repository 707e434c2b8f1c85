"""The user's own segmenter: a function of a frame, or an ONNX file."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from scipy.special import expit, softmax

from cathgym.errors import UserError
from cathgym.trackers.segmentation.maps import padded
from cathgym.trackers.segmentation.onnx_model import OnnxModel
from cathgym.trackers.segmentation.preprocess import PreparedFrame, to_grey
from cathgym.trackers.types import CATHETER_LABEL, GUIDEWIRE_LABEL
from cathgym.user_code import describe_failure

EXPECTED = (
    "A segmenter takes a frame and returns, at its size, a mask (1 catheter, 2 guidewire), a device's probability, "
    "or the probabilities of background, catheter and guidewire"
)
ONNX_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
STRIDE_PX = 32  # most networks need sides that are a multiple of this
ROUNDING = 1e-3  # of probabilities


def _as_layers(output: np.ndarray) -> np.ndarray:
    """(C, H, W), from an array with or without a batch axis and with its channels first, last or absent."""
    output = np.squeeze(output)
    if output.ndim == 3 and output.shape[2] <= 3:
        return output.transpose(2, 0, 1)
    return output[None] if output.ndim == 2 else output


def _is_mask(layer: np.ndarray) -> bool:
    """Whether it holds labels and not probabilities or logits."""
    return layer.dtype.kind != "f" or bool(layer.min() >= 0 and (layer == layer.round()).all())


class UserSegmenter:
    """Gives the function each whole frame as it came, checks what it returns, and names it when it fails."""

    def __init__(self, function: Callable[[np.ndarray], Any], name: str) -> None:
        self._function, self.name = function, name
        if not callable(function):
            raise self._fault("cannot be called")
        self.reset()

    def reset(self) -> None:
        # A mask of 0 and 1 may show any device or only the catheter. Its first 2 settles that for the sequence.
        self.classes = 2

    def segment(self, prepared: PreparedFrame) -> np.ndarray:
        layers = self._layers(prepared.frame)[:, prepared.region[0], prepared.region[1]]
        if len(layers) == 3 and (layers[1:] == layers[0]).all():  # a grey video's frames come as RGB
            layers = layers[:1]
        if len(layers) == 1 and _is_mask(layers[0]):
            return self._from_mask(layers[0])
        layers = layers.astype(np.float32)
        if layers.min() >= 0 and layers.max() == 255:
            layers /= 255
        elif layers.min() < -ROUNDING or layers.max() > 1 + ROUNDING:  # logits
            layers = expit(layers) if len(layers) == 1 else softmax(layers, axis=0)
        if len(layers) > 1 and np.abs(layers.sum(axis=0) - 1).mean() > 0.25:
            raise self._fault(f"returned {len(layers)} channels that do not sum to 1: the first is the background")
        if len(layers) < 3:
            return np.stack([layers[-1], 0 * layers[0]])
        self.classes = 3
        device = layers[CATHETER_LABEL] + layers[GUIDEWIRE_LABEL]
        return np.stack([device, layers[CATHETER_LABEL] / (device + np.float32(1e-12))])

    def _from_mask(self, mask: np.ndarray) -> np.ndarray:
        highest = float(mask.max())
        if mask.min() < 0 or (highest > GUIDEWIRE_LABEL and highest != 255):
            raise self._fault(f"returned a mask with values from {mask.min():g} to {highest:g}")
        if highest == GUIDEWIRE_LABEL:
            self.classes = 3
        device = mask / 255 if highest == 255 else mask > 0
        return np.stack([device, mask == CATHETER_LABEL]).astype(np.float32)

    def _layers(self, frame: np.ndarray) -> np.ndarray:
        try:
            returned = self._function(frame.copy())  # it may draw on its frame, which is also recorded
            output = np.asarray(returned.detach().cpu() if hasattr(returned, "detach") else returned)  # a tensor
        except Exception as error:
            raise self._fault(f"raised {describe_failure(error)}") from error
        if output.dtype.kind not in "buif":
            raise self._fault(f"returned {type(returned).__name__}, not an array of numbers")
        layers = _as_layers(output)
        if layers.shape[1:] != frame.shape[:2] or len(layers) > 3:
            raise self._fault(f"returned shape {output.shape} for a frame of shape {frame.shape}")
        if not np.isfinite(layers).all():
            raise self._fault("returned NaN or infinite values")
        return layers

    def _fault(self, what: str) -> UserError:
        return UserError(f"segmenter {self.name} {what}. {EXPECTED}")


class OnnxFunction:
    """Fits a frame to a model's input, with levels from 0 to 1, and the model's output back to the frame."""

    def __init__(self, model: OnnxModel) -> None:
        self._model = model

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        shape = self._model.input_shape
        if len(shape) != 4:
            raise ValueError(f"its input has shape {shape}, not (batch, channels, height, width)")
        channels_last = shape[1] not in (1, 3) and shape[3] in (1, 3)
        channels, height, width = (shape[3], *shape[1:3]) if channels_last else shape[1:]
        image = frame.astype(np.float32) / (255 if frame.dtype == np.uint8 else max(float(frame.max()), 1))
        image = to_grey(image) if channels == 1 else image
        fixed = bool(height and width)
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA) if fixed else padded(image, STRIDE_PX)
        if image.ndim == 2:
            image = np.dstack([image] * (channels or 1))
        kind = ONNX_TYPES.get(self._model.input_type)
        batch = image.astype(kind) if kind else (255 * image).round().astype(np.uint8)
        layers = _as_layers(self._model((batch if channels_last else batch.transpose(2, 0, 1))[None]))
        if layers.ndim != 3 or len(layers) > 3:
            return layers  # for the caller to name
        size = frame.shape[1::-1] if fixed else image.shape[1::-1]
        method = cv2.INTER_NEAREST_EXACT if len(layers) == 1 and _is_mask(layers[0]) else cv2.INTER_LINEAR
        resized = np.array([cv2.resize(layer, size, interpolation=method) for layer in layers.astype(np.float32)])
        return resized[:, : frame.shape[0], : frame.shape[1]]
