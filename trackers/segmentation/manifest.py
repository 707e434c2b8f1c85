"""The JSON that describes a stored segmenter."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from cathgym.storage.manifest import Stored

BUNDLED = Path(__file__).parent.parent / "bundled"
WEIGHTS, ONNX = "weights.safetensors", "model.onnx"
FEATURES_INPUT = "features"  # what our ONNX files call their input

Architecture = Literal[
    "compact",
    "unet",
    "unet-transformer",
    "segformer-b0",
    "segformer-b1",
    "segformer-b2",
    "segformer-b3",
    "segformer-b4",
    "segformer-b5",
]


class SegmenterManifest(Stored):
    format_version: int = 2  # `compact` is a smaller network in version 1
    kind: Literal["segmenter"] = "segmenter"
    architecture: Architecture = "compact"
    classes: Literal[2, 3] = 3
    base_channels: int = Field(default=16, ge=1, le=128)  # of the paper's U-Nets
    training: dict[str, str | int | float | None] = Field(default_factory=dict)


def segmenter_folder(name: str | Path) -> Path:
    return BUNDLED if name == "bundled" else Path(name)
