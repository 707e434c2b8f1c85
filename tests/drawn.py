"""Pictures drawn without the product's imaging."""

import cv2
import gymnasium as gym
import numpy as np


def curve(start, heading_deg, *pieces):
    """Points 1 px apart. Each piece is a length and the degrees turned over it."""
    turns = np.concatenate([np.full(length, np.radians(degrees) / length) for length, degrees in pieces])
    heading = np.radians(heading_deg) + np.cumsum(turns)
    return np.vstack([start, start + np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)])


def line(image, points, colour, width, smooth=True):
    cv2.polylines(
        image, [(points * 16).round().astype(np.int32)], False, colour, width, cv2.LINE_AA if smooth else 8, 4
    )
    return image


def scene(points, catheter=0, size=(256, 256), widths=(1, 4), seed=0):
    """A noisy grey frame with a wire along `points`, of which the first `catheter` are sleeved."""
    shade = np.zeros(size, np.uint8)
    if len(points) > catheter:
        line(shade, points, 70, widths[0])
    if catheter:
        line(shade, points[:catheter], 110, widths[1])
    return np.clip(170.0 - shade + np.random.default_rng(seed).normal(0, 3, size), 0, 255).astype(np.uint8)


class DrawnEnv(gym.Env):
    """A wire in a catheter on a fixed arc, in flat colours."""

    def __init__(self, colours=((235, 225, 200), (200, 120, 110), (20, 60, 160), (30, 30, 30)), key=None):
        self.path = curve((200, 299), -90, (90, 0), (140, -70), (90, 60))
        self.colours, self.key, self.blank = colours, key, False
        image = gym.spaces.Box(0, 255, (300, 400, 3), np.uint8)
        self.observation_space = gym.spaces.Dict({key: image, "force": gym.spaces.Box(0, 1)}) if key else image
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wire = 70
        return self._observe()

    def step(self, action):
        self.wire = int(np.clip(self.wire + 5 * action[0], 70, len(self.path)))
        observation, info = self._observe()
        return observation, 0.0, False, False, info

    def _observe(self):
        paper, vessel, catheter, wire = self.colours
        image = line(np.full((300, 400, 3), paper, np.uint8), self.path, vessel, 34)
        if not self.blank:
            line(line(image, self.path[: self.wire], wire, 1), self.path[: self.wire - 40], catheter, 4)
        observation = {self.key: image, "force": np.zeros(1, np.float32)} if self.key else image
        return observation, {"tips_px": self.path[[self.wire - 1, self.wire - 41]]}
