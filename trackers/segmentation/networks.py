"""Building, saving and loading the networks."""

import copy
import io
import warnings
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from cathgym.errors import UserError
from cathgym.storage.output import write_whole
from cathgym.trackers.segmentation.compact import CompactNet
from cathgym.trackers.segmentation.manifest import FEATURES_INPUT, ONNX, WEIGHTS, SegmenterManifest
from cathgym.trackers.segmentation.paper_nets import SegFormer, UNet


def build_network(manifest: SegmenterManifest) -> nn.Module:
    family, _, variant = manifest.architecture.partition("-")
    if family == "compact":
        return CompactNet(manifest.format_version)
    if family == "unet":
        return UNet(manifest.classes, manifest.base_channels, transformer=bool(variant))
    return SegFormer(manifest.classes, variant)


def load_network(folder: Path) -> nn.Module:
    network = build_network(SegmenterManifest.read(folder))
    try:
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (SafetensorError, RuntimeError):
        raise UserError(f"{folder / WEIGHTS} is damaged or does not match its manifest") from None
    return network.eval()


def save_network(network: nn.Module, manifest: SegmenterManifest, folder: Path) -> None:
    write_whole(folder / WEIGHTS, save({name: t.cpu().contiguous() for name, t in network.state_dict().items()}))
    if isinstance(network, CompactNet):
        exported = nn.Sequential(copy.deepcopy(network), nn.Sigmoid()).cpu().eval()
        model = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but needs no more packages
            torch.onnx.export(
                exported,
                (torch.zeros(1, network.inputs, 64, 64),),
                model,  # type: ignore[arg-type]
                dynamo=False,
                input_names=[FEATURES_INPUT],
                dynamic_axes={FEATURES_INPUT: {2: "height", 3: "width"}},
            )
        write_whole(folder / ONNX, model.getvalue())
    manifest.write(folder)


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise UserError(f"device {name!r} is not one of auto, cpu, cuda")
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("device 'cuda' is not available here: use cpu")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
