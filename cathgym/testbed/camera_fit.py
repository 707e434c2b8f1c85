"""Calibrations from landmarks, and from a ChArUco board."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from scipy.optimize import least_squares

from cathgym.calibration import Calibration, Lens, project
from cathgym.errors import UserError
from cathgym.scenarios import Scenario
from cathgym.testbed.supervision.view import picture_of
from cathgym.trackers.io.overlay import COLOURS, TARGET, displayable

WORST_RESIDUAL_MM = 3.0
MIN_CORNERS = 20


@dataclass(frozen=True)
class Board:
    square_mm: float = 20.0
    squares: tuple[int, int] = (10, 10)

    def charuco(self) -> Any:
        markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_250)
        return cv2.aruco.CharucoBoard(self.squares, self.square_mm, 0.75 * self.square_mm, markers)

    def picture(self, square_px: int) -> np.ndarray:
        return self.charuco().generateImage(tuple(n * square_px for n in self.squares))


def _similarity(source: np.ndarray, goal: np.ndarray, rigid: bool) -> np.ndarray:
    """The best turn, shift and scale. It mirrors only where three or more points clearly ask for that."""
    fits = []
    for mirror in (1, -1):
        a, b = (source - source.mean(axis=0)) @ (1, 1j * mirror), (goal - goal.mean(axis=0)) @ (1, 1j)
        factor = (a.conj() @ b) / (a.conj() @ a)
        factor /= abs(factor) if rigid else 1
        linear = np.array([[factor.real, -factor.imag * mirror], [factor.imag, factor.real * mirror]])
        matrix = np.vstack([np.column_stack([linear, goal.mean(axis=0) - linear @ source.mean(axis=0)]), (0, 0, 1)])
        fits.append((np.abs(factor * a - b).mean(), matrix))
    return fits[int(fits[1][0] < fits[0][0] / 2 - 0.5)][1]


def _homography(source: np.ndarray, goal: np.ndarray) -> np.ndarray:
    spreads = np.linalg.svd(source - source.mean(axis=0), compute_uv=False)
    matrix = cv2.findHomography(source, goal)[0] if spreads[1] > 0.05 * spreads[0] else None
    if matrix is None:
        raise UserError("the points lie on one line: spread them over the phantom")
    return matrix


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt((errors**2).sum(axis=1).mean()))


def _board_plane(image: np.ndarray, board: Board) -> tuple[np.ndarray, Lens, float]:
    """The lens, and the homography from corrected pixels to the board's own mm."""
    charuco = board.charuco()
    corners, ids, _, _ = cv2.aruco.CharucoDetector(charuco).detectBoard(displayable(image))
    if ids is None or len(ids) < MIN_CORNERS:
        seen = 0 if ids is None else len(ids)
        raise UserError(
            f"{seen} corners of the board were found, and {MIN_CORNERS} are needed: check focus, glare and --squares"
        )
    pixels, mm = (
        corners.reshape(-1, 2).astype(float),
        charuco.getChessboardCorners()[ids.ravel(), :2].astype(float),
    )
    size = np.array(image.shape[1::-1])
    half = float(np.hypot(*size)) / 2

    def lens_of(p: np.ndarray) -> Lens:
        return Lens(centre_px=tuple((size - 1) / 2 + half * p[2:]), half_diagonal_px=half, k1=p[0], k2=p[1])

    def errors(p: np.ndarray) -> np.ndarray:
        straight = lens_of(p).undistort(pixels)
        return project(_homography(straight, mm), straight) - mm

    # The last terms keep a nearly perfect lens from wandering. OpenCV fits in float32, hence the wide step.
    best = least_squares(lambda q: np.append(errors(q - 1), (q - 1) * (0, 0.5, 1, 1)), np.ones(4), diff_step=1e-3).x - 1
    return _homography(lens_of(best).undistort(pixels), mm), lens_of(best), _rms(errors(best))


def calibrate(
    frame: np.ndarray,
    points_px: np.ndarray,
    points_mm: np.ndarray,
    board_image: np.ndarray | None = None,
    board: Board | None = None,
) -> Calibration:
    """Landmarks give the image's place in the scenario. Two or three also give its scale, and four its tilt.

    A picture of the board, lying where the vessels do, gives scale, tilt and lens; landmarks then only place it.
    """
    if len(points_px) < 2 or not np.ptp(points_px, axis=0).any() or not np.ptp(points_mm, axis=0).any():
        raise UserError("a calibration needs two or more different points")
    size = (frame.shape[1], frame.shape[0])
    if ((points_px < -0.5) | (points_px > size)).any():
        raise UserError(f"a point lies outside the {size[0]}x{size[1]} frame: are the px and mm columns swapped?")
    lens, board_residual = None, 0.0
    if board_image is not None:
        if board_image.shape[:2] != frame.shape[:2]:
            raise UserError("the board's picture must come from the same camera at the same resolution")
        plane, lens, board_residual = _board_plane(board_image, board or Board())
        matrix = _similarity(project(plane, lens.undistort(points_px)), points_mm, rigid=True) @ plane
    else:
        matrix = (
            _homography(points_px, points_mm) if len(points_px) >= 4 else _similarity(points_px, points_mm, rigid=False)
        )
    residual = float(np.hypot(board_residual, _rms(Calibration(matrix, lens).to_mm(points_px) - points_mm)))
    if not residual <= WORST_RESIDUAL_MM:
        raise UserError(
            f"the points fit to only {residual:.1f} mm: check their order, and the size of the board's squares"
        )
    return Calibration(matrix, lens, size, round(residual, 4), picture_of(frame))


def draw_registration(
    frame: np.ndarray, calibration: Calibration, scenario: Scenario, points_px: np.ndarray
) -> np.ndarray:
    """The scenario's walls over the frame. They should lie on the phantom's."""
    image, tree = displayable(frame), scenario.tree
    lumen = np.zeros(image.shape[:2], np.uint8)
    ring = np.column_stack([f(np.linspace(0, 2 * np.pi, 24)) for f in (np.cos, np.sin)])
    discs = calibration.to_px(scenario.project(tree.nodes_mm)[:, None, :2] + tree.nodes_mm[:, 3:, None] * ring)
    for node in np.flatnonzero(tree.branch_of[1:] == tree.branch_of[:-1]):
        cv2.fillConvexPoly(
            lumen,
            cv2.convexHull(np.clip(discs[node : node + 2], -1e4, 1e4).reshape(-1, 2).round().astype(np.int32)),
            1,
        )
    cv2.drawContours(image, cv2.findContours(lumen, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0], -1, COLOURS[1])
    for point in points_px.round().astype(int).tolist():
        cv2.drawMarker(image, point, TARGET, cv2.MARKER_CROSS, 12)
    return image
