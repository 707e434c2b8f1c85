"""Grbl's motion: a queue of straight moves, with acceleration and look-ahead."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

BLOCKS = 15
TICK_S = 0.002
JUNCTION_DEVIATION = 0.01  # Grbl's $11: how far a corner may be thought of as rounded


@dataclass
class _Block:
    direction: np.ndarray
    left: float
    speed: float
    acceleration: float
    entry: float = 0.0  # the most that the corner before it allows


class Planner:
    """Lengths are in the controller's units; `rates` are a second's."""

    def __init__(self, rates: np.ndarray, accelerations: np.ndarray, now_s: float) -> None:
        self._rates, self._accelerations, self._now_s = rates, accelerations, now_s
        self.position, self.speed = np.zeros(len(rates)), 0.0
        self.moved_at = self.fastest = 0.0  # when it last moved; the top speed of the first axis so far
        self._blocks: deque[_Block] = deque()
        self._cancelled = False

    @property
    def busy(self) -> bool:
        return bool(self._blocks)

    @property
    def full(self) -> bool:
        return len(self._blocks) >= BLOCKS or self._cancelled

    def add(self, distance: np.ndarray, speed: float) -> None:
        if not (length := float(np.linalg.norm(distance))):
            return
        direction = distance / length
        most = [1 / np.abs(direction / limits).max() for limits in (self._rates, self._accelerations)]
        block = _Block(direction, length, min(speed, most[0]), most[1])
        if self._blocks:
            last = self._blocks[-1]
            half = math.sqrt(min(max((1 + last.direction @ direction) / 2, 0), 1 - 1e-9))  # the sine of half the corner
            corner = math.sqrt(block.acceleration * JUNCTION_DEVIATION * half / (1 - half))
            block.entry = min(corner, last.speed, block.speed)
        self._blocks.append(block)

    def cancel(self) -> None:
        """Brake, then drop what is left."""
        self._cancelled = self.busy

    def run_until(self, now_s: float) -> None:
        while self._blocks and self._now_s + TICK_S <= now_s:
            self.moved_at = self._now_s = self._now_s + TICK_S
            self._tick()
        if not self._blocks:
            self._now_s, self.speed, self._cancelled = now_s, 0.0, False

    def _tick(self) -> None:
        block, allowed = self._blocks[0], 0.0
        for later in reversed(self._blocks):  # it must be able to stop at the end of the queue
            allowed = math.sqrt(allowed**2 + 2 * later.acceleration * later.left)
            allowed = min(allowed, later.speed if later is block else later.entry)
        self.speed = min(self.speed + (-1 if self._cancelled else 1) * block.acceleration * TICK_S, allowed)
        if self.speed <= 0:
            return self._blocks.clear()
        self.fastest = max(self.fastest, abs(self.speed * block.direction[0]))
        way = self.speed * TICK_S
        while self._blocks and way > 0:
            block = self._blocks[0]
            part = min(way, block.left)
            self.position = self.position + part * block.direction
            block.left, way = block.left - part, way - part
            if block.left <= 1e-9:
                self._blocks.popleft()
