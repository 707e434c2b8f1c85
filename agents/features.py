"""What a policy makes of its observation before its network sees it: the same wherever the patient lies, and a memory.

Every vector is turned so that the route at the wire's tip runs along +x. Vectors are complex numbers here.
"""

from collections.abc import Mapping

import numpy as np

from cathgym.envs.observation import DEVICE_SIZE, MAX_AGE_S, NEAR_MM, POSITION_MM, ROADMAP_MM

CLOSE_MM, FAR_MM = 6.0, 40.0  # a distance is given on both scales, so that a brain and an aorta both resolve
HEADING_POINT, LEAST_HEADING_MM = 2, 1.0  # the roadmap's point that sets +x, unless the route ends before it
MEMORY_STEPS = np.array([4.0, 16.0])  # over which moves and commands fade from their running means
BEND_GAIN = 8.0  # brings a tip's bend, as seen, to about 1


def _vectors(columns: np.ndarray) -> np.ndarray:
    return columns[:, ::2] + 1j * columns[:, 1::2]


def _squashed(vectors_mm: np.ndarray, scale_mm: float) -> np.ndarray:
    return 2 * vectors_mm / (np.abs(vectors_mm) + scale_mm)


class RouteFeatures:
    """Holds the memory of `count` episodes at once. The observation must have a roadmap."""

    def __init__(self, layout: Mapping[str, tuple[int, int]], count: int = 1) -> None:
        self._parts = {name: slice(*ends) for name, ends in layout.items()}
        self._action_size = len(range(*layout["actions"])) // 3
        self._heading = np.ones((count, 1), complex)
        self._means = np.zeros((count, len(MEMORY_STEPS), self._action_size + 6))
        self.size = self(np.zeros((count, max(stop for _, stop in layout.values())))).shape[1]
        self.forget()

    def forget(self, episodes: np.ndarray | slice = slice(None)) -> None:
        self._heading[episodes], self._means[episodes] = 1, 0

    def __call__(self, observations: np.ndarray, episodes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A row of features for the next observation of each episode."""
        part = {name: observations[:, columns] for name, columns in self._parts.items()}
        roadmap_mm = NEAR_MM * _vectors(part["roadmap"])
        onward = roadmap_mm[:, HEADING_POINT, None] - roadmap_mm[:, :1]
        length = np.abs(onward)
        heading = np.where(length > LEAST_HEADING_MM, onward / (length + 1e-9), self._heading[episodes])
        self._heading[episodes] = heading
        turn = heading.conj()
        points, last = (
            (turn * _vectors(part[name])).reshape(-1, 2, DEVICE_SIZE // 2) for name in ("points", "last_points")
        )
        moves, roadmap_mm = -last[:, :, 0], turn * roadmap_mm
        moves /= np.maximum(np.abs(moves) / 2, 1)  # a stray detection is no move
        tips_mm = POSITION_MM * points[:, :, 0]
        gaps_mm = np.hstack(
            [
                tips_mm[:, 1:] - tips_mm[:, :1],
                POSITION_MM * turn * _vectors(part["target"]) - tips_mm,
                roadmap_mm[:, :1],
            ]
        )
        bends = np.tanh(BEND_GAIN * (points[:, :, 1].conj() * points[:, :, 2]).imag)
        now = np.hstack([part["actions"][:, : self._action_size], moves.real, np.abs(moves[:, :1]), bends])
        now = np.hstack([now, np.abs(_squashed(roadmap_mm[:, :1], CLOSE_MM))])
        self._means[episodes] += (now[:, None] - self._means[episodes]) / MEMORY_STEPS[:, None]
        vectors = np.hstack(
            [
                points[:, :, 2],
                last[:, :, 2] - points[:, :, 2],
                moves,
                _squashed(gaps_mm, CLOSE_MM),
                _squashed(gaps_mm, FAR_MM),
                (roadmap_mm[:, 1:] - roadmap_mm[:, :1]) / ROADMAP_MM[1:],
                _squashed(roadmap_mm[:, 1:4], CLOSE_MM),
            ]
        )
        memory = 2 * self._means[episodes].reshape(len(observations), -1)
        scalars = [bends, part["found"], part["age"] / MAX_AGE_S, part["actions"], memory]
        return np.hstack([vectors.real, vectors.imag, *scalars]).astype(np.float32)
