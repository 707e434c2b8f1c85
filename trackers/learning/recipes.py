"""Losses and optimisers: the paper's recipe, and the one that made the bundled weights."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

DOUBT_POWER = 4.0  # near full doubt, a line that the network gives even odds counts a sixteenth; at it, nothing


def _dice_loss(predicted: torch.Tensor, true: torch.Tensor) -> torch.Tensor:
    overlap, total = (predicted * true).sum((0, 2, 3)), (predicted + true).sum((0, 2, 3))
    return 1 - ((2 * overlap + 1e-6) / (total + 1e-6)).mean()


def softmax_dice_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    device, catheter = (targets[:, :1] >= 0.5).float(), targets[:, 1:2]
    if logits.shape[1] == 3:  # where a picture's labels do not tell the devices apart, the network's guess stands
        is_told = targets[:, 2:3].amax((2, 3), keepdim=True) > 0
        catheter = torch.where(is_told, catheter, logits[:, 1:].detach().softmax(1)[:, :1])
    classes = [device] if logits.shape[1] == 2 else [device * catheter, device * (1 - catheter)]
    return _dice_loss(logits.softmax(1), torch.cat([1 - device, *classes], 1))


def compact_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    device, catheter, known, tips, doubt = targets.split([1, 1, 1, 2, 1], 1)
    is_device, is_catheter, is_tip = logits.split([1, 1, 2], 1)
    seen = is_device.sigmoid()
    # A real background may hold a device with no label. Where it might, what the network sees is masked out.
    nearby = F.interpolate(F.max_pool2d(seen.detach(), 8, 4, 2), scale_factor=4)
    counted = torch.exp(DOUBT_POWER * doubt * torch.log(1.001 - nearby)) * (doubt < 1)
    # A thin wire matters as much as a catheter with several times its pixels.
    weight = 1 + 2 * device * (1 - catheter)
    entropy = F.binary_cross_entropy_with_logits
    return (
        8 * entropy(is_device, device, weight * counted)
        + 0.5 * _dice_loss(seen * counted, device)
        + 4 * entropy(is_catheter, catheter, known * weight)
        + 300 * entropy(is_tip, tips, counted)
    )


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    weight_decay: float
    muon: bool  # orthogonalised steps for the convolutions, AdamW for the rest
    patience: int | None  # validations without a better loss before stopping


RECIPES = {
    "cathtrack": Recipe(3e-3, 0.02, muon=True, patience=None),
    "paper": Recipe(1e-4, 1e-5, muon=False, patience=10),
}


class _Muon(torch.optim.Optimizer):
    """Orthogonalised momentum for convolution kernels (Jordan et al., 2024), with steps of AdamW's size.

    PyTorch's own works in bfloat16, which doubles the time of a training step on a CPU without it.
    """

    MOMENTUM = 0.95
    NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            gradient = kernel.grad.flatten(1)
            momentum = self.state[kernel].setdefault("momentum_buffer", torch.zeros_like(gradient))
            momentum.lerp_(gradient, 1 - self.MOMENTUM)
            update = self._orthogonal(gradient.lerp(momentum, self.MOMENTUM))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(update.view(kernel.shape), alpha=group["lr"] * 0.2 * math.sqrt(max(update.shape)))

    def _orthogonal(self, matrix: torch.Tensor) -> torch.Tensor:
        if len(matrix) > matrix.shape[1]:
            return self._orthogonal(matrix.T).T.contiguous()
        a, b, c = self.NEWTON_SCHULZ
        matrix = matrix / matrix.norm().clamp(min=1e-7)
        for _ in range(5):
            gram = matrix @ matrix.T
            matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
        return matrix


class Optimiser:
    """A recipe's optimisers under one cosine schedule, with loss scaling where CUDA needs it."""

    def __init__(self, network: nn.Module, recipe: Recipe, device: torch.device) -> None:
        self._network, self._recipe = network, recipe
        kernels = [p for p in network.parameters() if recipe.muon and p.ndim == 4 and p.shape[1] >= 16]
        rest = [p for p in network.parameters() if not any(p is kernel for kernel in kernels)]
        rate, decay = recipe.learning_rate, recipe.weight_decay
        self.parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(rest, rate, weight_decay=decay, fused=True)]
        if kernels:
            self.parts.append(_Muon(kernels, {"lr": rate, "weight_decay": decay}))
        self._scaler = torch.amp.GradScaler(enabled=device.type == "cuda")

    def step(self, loss: torch.Tensor, progress: float) -> None:
        warm_up = min(0.02 + progress * 100, 1) if self._recipe.muon else 1
        rate = 1e-6 + (self._recipe.learning_rate - 1e-6) * warm_up * (1 + math.cos(math.pi * progress)) / 2
        self._network.zero_grad()
        self._scaler.scale(loss).backward()
        for part in self.parts:
            part.param_groups[0]["lr"] = rate
            self._scaler.step(part)
        self._scaler.update()
