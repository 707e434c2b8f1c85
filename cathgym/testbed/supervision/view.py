"""Whether the camera still sees the phantom where the calibration has it."""

import cv2
import numpy as np

from cathgym.calibration import Calibration, project
from cathgym.errors import UserError
from cathgym.trackers.io.overlay import displayable
from cathgym.trackers.segmentation.preprocess import BLACK_LEVEL

SIDE_PX, QUALITY = 320, 85  # of the picture; the lengths below are in its pixels
FINE_PX, COARSE_PX = 1.0, 5.0  # detail between these scales survives both noise and a change of lighting
DETAIL_GAIN = 400.0  # grey levels for a unit of log brightness
PATCH_PX, MOST_MARKS = 15, 100
LEAST_SPREAD = 4.0  # of a mark's patch, in those grey levels; sensor noise gives less
LEAST_MARKS = 10
ALIKE = 0.6  # the correlation of two patches that show the same thing
LEAST_SHARE = 0.25  # of the marks, which a hand or a glint may leave to be found
CHANGED = "the view no longer fits the calibration"


def _reduced(frame: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(displayable(frame), cv2.COLOR_RGB2GRAY)
    zoom = min(SIDE_PX / max(grey.shape), 1)
    return cv2.resize(grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)


def picture_of(frame: np.ndarray) -> bytes:
    """What a calibration keeps of its frame."""
    return cv2.imencode(".jpg", _reduced(frame), [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()


def _detail(grey: np.ndarray) -> np.ndarray:
    log = cv2.log(grey.astype(np.float32) + np.float32(255 * BLACK_LEVEL))
    fine, coarse = (cv2.GaussianBlur(log, (0, 0), sigma) for sigma in (FINE_PX, COARSE_PX))
    return cv2.addWeighted(fine, DETAIL_GAIN, coarse, -DETAIL_GAIN, 128, dtype=cv2.CV_8U)


def _patches(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """One row for each point, about its own mean."""
    rows = np.array([cv2.getRectSubPix(image, (PATCH_PX, PATCH_PX), point) for point in points.tolist()], np.float32)
    rows = rows.reshape(len(points), PATCH_PX**2)
    return rows - rows.mean(axis=1, keepdims=True)


class ViewCheck:
    """Follows marks from the calibration's picture, or from `first_frame` if it has none, into each frame.

    Args:
        devices_mm: rows of x, y and radius that cover the devices, whose own marks would move.
        vessels_mm: the points at which a shift is measured.
    """

    def __init__(
        self, calibration: Calibration, first_frame: np.ndarray, devices_mm: np.ndarray, vessels_mm: np.ndarray
    ) -> None:
        picture = first = _reduced(first_frame)
        if calibration.picture:
            picture = cv2.imdecode(np.frombuffer(calibration.picture, np.uint8), cv2.IMREAD_GRAYSCALE)
            if picture is None or picture.shape != first.shape:
                raise UserError("the calibration's picture is damaged: calibrate again")
        self._calibration, self._zoom = calibration, first.shape[1] / first_frame.shape[1]
        self._reference = _detail(picture)
        vessels = calibration.to_px(vessels_mm) * self._zoom
        self._vessels = vessels[((vessels >= 0) & (vessels < first.shape[::-1])).all(axis=1)]
        free = np.zeros_like(picture)
        free[PATCH_PX // 2 : -PATCH_PX // 2, PATCH_PX // 2 : -PATCH_PX // 2] = 1
        px_per_mm = self._zoom / calibration.mm_per_px(np.array(first_frame.shape[1::-1]) / 2)
        for centre, radius_mm in zip(calibration.to_px(devices_mm[:, :2]) * self._zoom, devices_mm[:, 2], strict=True):
            cv2.circle(
                free, np.clip(centre, -1e4, 1e4).astype(int).tolist(), int(radius_mm * px_per_mm + PATCH_PX / 2), 0, -1
            )
        corners = cv2.goodFeaturesToTrack(self._reference, MOST_MARKS, 0.01, PATCH_PX / 2, mask=free, blockSize=7)
        marks = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
        patches = _patches(self._reference, marks)
        clear = patches.std(axis=1) >= LEAST_SPREAD
        self._marks, self._patches = marks[clear], patches[clear]

    @property
    def has_marks(self) -> bool:
        """A blank view cannot be checked."""
        return len(self._marks) >= LEAST_MARKS and len(self._vessels) > 0

    def misfit(self, frame: np.ndarray, limit_mm: float) -> str:
        """What is wrong with the view, if anything."""
        if not self.has_marks:
            return ""
        detail = _detail(_reduced(frame))
        places = cv2.calcOpticalFlowPyrLK(self._reference, detail, self._marks, None, winSize=(PATCH_PX, PATCH_PX))[0]
        patches = _patches(detail, np.clip(places.reshape(-1, 2), 0, np.subtract(detail.shape[::-1], 1)))
        norms = np.linalg.norm(patches, axis=1) * np.linalg.norm(self._patches, axis=1)
        found = (patches * self._patches).sum(axis=1) > ALIKE * norms
        least = max(LEAST_SHARE * len(self._marks), LEAST_MARKS / 2)
        warp, agree = None, np.zeros(0)
        if found.sum() >= least:
            warp, agree = cv2.estimateAffinePartial2D(self._marks[found], places[found], ransacReprojThreshold=1.5)
        if warp is None or agree.sum() < least:
            return f"{CHANGED}: the camera or the phantom has moved far, or the view is covered"
        moved = project(np.vstack([warp, (0, 0, 1)]), self._vessels)
        before, after = (self._calibration.to_mm(points / self._zoom) for points in (self._vessels, moved))
        shift_mm = np.linalg.norm(after - before, axis=1).max()
        return f"{CHANGED}: it has shifted by {shift_mm:.1f} mm, so calibrate again" if shift_mm > limit_mm else ""
