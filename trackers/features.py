"""What each kind of network is fed. Training and tracking share it."""

import cv2
import numpy as np

CONTEXT_PX = 16  # how far outside a window its features look


def white_level(grey: np.ndarray) -> float:
    """A bright level of the frame. Dividing by it removes gain and bit depth."""
    step = max(max(grey.shape) // 32, 1)
    levels = np.sort(grey[::step, ::step], axis=None)
    return float(levels[int(0.97 * len(levels))]) or float(levels[-1]) or 1.0


def contrast_features(grey: np.ndarray, white: float) -> np.ndarray:
    """(2, H, W): log contrast, and fine detail in units of its local spread, which lifts faint wires."""
    log = cv2.log(grey.astype(np.float32) * np.float32(1 / white) + np.float32(0.06))
    out = np.empty((2, *grey.shape), np.float32)
    cv2.addWeighted(log, 4.0, cv2.blur(log, (31, 31)), -4.0, 0.0, out[0])
    fine = log - cv2.blur(log, (9, 9))
    cv2.divide(fine, cv2.blur(np.abs(fine), (21, 21)) + np.float32(0.003), out[1], 0.4)
    return out


def paper_features(grey: np.ndarray, white: float) -> np.ndarray:
    """(1, H, W), with the paper's mean and spread. The white level maps to 0.75."""
    return ((grey.astype(np.float32) * np.float32(0.75 / white) - 0.485) / 0.229)[None]
