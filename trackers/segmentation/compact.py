"""The bundled architecture: a small U-Net that works at half resolution and also marks tips."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F


def conv_block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.block = conv_block(channels, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.block(x)


class CompactNet(nn.Module):
    """Logits of: a device; that it is the catheter; its free end; the catheter's tip on a wire.

    Splitting the three classes this way keeps a device visible where its kind is in doubt.
    Widths are multiples of 16, the block size of onnxruntime's fastest kernels.
    """

    WIDTHS = (16, 32, 64, 96)

    def __init__(self, version: int) -> None:
        """The first version reads two of the three features, and has fewer blocks at its coarse levels."""
        super().__init__()
        self.inputs = 2 if version == 1 else 3
        first, pairs = self.WIDTHS[0], list(pairwise(self.WIDTHS))
        stem = nn.Sequential(conv_block(self.inputs, first, 2, 4), conv_block(first, first))
        levels = [stem, *(nn.Sequential(conv_block(a, b, 2), _Residual(b)) for a, b in pairs)]
        self.down = nn.ModuleList(levels)
        self.middle = _Residual(self.WIDTHS[-1])
        if version > 1:  # a pixel there is cheap, and the context tells a catheter from a rib or an artery
            levels[2].append(_Residual(self.WIDTHS[2]))
            levels[3].extend([_Residual(self.WIDTHS[3]) for _ in range(2)])
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairs)
        self.up = nn.ModuleList(conv_block(a, a) for a, _ in pairs)
        self.head = nn.Conv2d(first, 16, 3, padding=1)
        prior = torch.tensor([-4.0, 0.0, -7.0, -7.0]).repeat_interleave(4)
        self.head.bias = nn.Parameter(prior)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, skips = x[:, : self.inputs], []
        for down in self.down:
            x = down(x)
            skips.append(x)
        x = self.middle(x)
        for level in reversed(range(len(self.up))):
            x = self.up[level](skips[level] + F.interpolate(self.narrow[level](x), scale_factor=2))
        return F.pixel_shuffle(self.head(x), 2)
