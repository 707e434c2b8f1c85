"""The paper's three architectures. Each gives logits of background, then one or two device classes."""

import math
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from cathgym.errors import UserError
from cathgym.trackers.segmentation.compact import conv_block

MIT_DEPTHS = {
    "b0": [2, 2, 2, 2],
    "b1": [2, 2, 2, 2],
    "b2": [3, 4, 6, 3],
    "b3": [3, 4, 18, 3],
    "b4": [3, 8, 27, 3],
    "b5": [3, 6, 40, 3],
}


def _double(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_block(inputs, outputs), conv_block(outputs, outputs))


def _kaiming(*modules: nn.Module) -> None:
    for layer in nn.ModuleList(modules).modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")


class _Transformer(nn.Module):
    """A bottleneck of 16 layers and 16 heads. Positions are sinusoids, so any frame size fits."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(inputs, width, 1)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 16, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
                for _ in range(16)
            ),
            nn.LayerNorm(width),
        )
        self.project = nn.Conv2d(width, width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.embed(x)
        n, width, h, w = x.shape
        rates = torch.exp(-math.log(1e4) * torch.linspace(0, 1, width // 4, device=x.device))
        grid = torch.cartesian_prod(torch.arange(h), torch.arange(w)).to(x.device)
        phase = (grid[:, :, None] * rates).flatten(1)
        tokens = x.flatten(2).transpose(1, 2) + torch.cat([phase.sin(), phase.cos()], 1)
        return self.project(self.layers(tokens).transpose(1, 2).reshape(n, width, h, w))


class UNet(nn.Module):
    def __init__(self, classes: int, base: int, transformer: bool) -> None:
        super().__init__()
        widths = [base * 2**level for level in range(4)]
        self.down = nn.ModuleList(_double(a, b) for a, b in pairwise([1, *widths]))
        self.bottleneck = (_Transformer if transformer else _double)(widths[-1], 2 * widths[-1])
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in reversed(widths))
        self.up = nn.ModuleList(_double(2 * w, w) for w in reversed(widths))
        self.head = nn.Conv2d(base, classes, 1)
        _kaiming(self)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottleneck(x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)


class _Scse(nn.Module):
    """Concurrent spatial and channel squeeze and excitation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = max(channels // 16, 1)
        self.channel = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, channels, 1)
        )
        self.spatial = nn.Conv2d(channels, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * (self.channel(x).sigmoid() + self.spatial(x).sigmoid())


class SegFormer(nn.Module):
    """A Mix Transformer encoder, from random weights, under a five-level U-Net decoder."""

    def __init__(self, classes: int, size: str) -> None:
        super().__init__()
        try:
            from transformers import SegformerConfig, SegformerModel
        except ImportError:
            raise UserError("SegFormer needs an extra: run pip install '.[segformer]' in the clone") from None
        hidden = [32, 64, 160, 256] if size == "b0" else [64, 128, 320, 512]
        self.encoder = SegformerModel(SegformerConfig(depths=MIT_DEPTHS[size], hidden_sizes=hidden))
        widths, skips = [256, 128, 64, 32, 16], [*hidden[2::-1], 0, 0]
        self.grow = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in pairwise([hidden[-1], *widths]))
        self.up = nn.ModuleList(
            nn.Sequential(_double(w + skip, w), _Scse(w)) for w, skip in zip(widths, skips, strict=True)
        )
        self.head = nn.Conv2d(widths[-1], classes, 1)
        _kaiming(self.grow, self.up, self.head)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        *skips, x = self.encoder(x.expand(-1, 3, -1, -1), output_hidden_states=True).hidden_states
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1) if skips else grow(x))
        return self.head(x)
