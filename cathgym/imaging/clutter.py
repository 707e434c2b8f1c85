"""Things in the picture that are not devices. Each returns optical density: positive is darker."""

import cv2
import numpy as np

from cathgym.imaging.sampler import Sampler, blur
from cathgym.imaging.strokes import Lumen, stroke


def _disc(layer: np.ndarray, centre: np.ndarray, radius: float, value: float, thickness: int = -1) -> None:
    cv2.circle(layer, (int(centre[0]), int(centre[1])), max(int(radius), 1), value, thickness)


def _box(layer: np.ndarray, centre: np.ndarray, size: tuple[float, float], degrees: float, value: float) -> None:
    corners = cv2.boxPoints(((float(centre[0]), float(centre[1])), size, degrees))
    cv2.fillConvexPoly(layer, corners.astype(np.int32), value)


def streaks(sampler: Sampler, per_tile: float, strength: float) -> np.ndarray:
    """Short lines that fade at both ends: bone edges, folds, scratches, glints."""
    layer = sampler.blank()
    for _ in range(sampler.count(per_tile)):
        points = sampler.curve(sampler.log((14, 110)), sampler.log((0.004, 0.04)))
        n = len(points)
        swell = np.sin(np.linspace(0.08, np.pi - 0.08, n)) ** sampler.linear((0.6, 1.5)) * np.exp(
            0.3 * sampler.wave(n, 4)
        )
        radius = sampler.log((0.8, 4)) * (0.3 + 0.7 * swell)
        stroke(layer, points, radius, strength * sampler.log((0.3, 1.2)) * swell, 1.0, 0.0)
    return blur(layer, sampler.linear((0.5, 1.6)))


def specks(sampler: Sampler, per_tile: float, strength: float) -> np.ndarray:
    layer = sampler.blank()
    for _ in range(sampler.count(per_tile)):
        _disc(layer, sampler.point(), sampler.log((1, 3.5)), strength * sampler.log((0.2, 1)))
    return blur(layer, 0.6)


def ribs(sampler: Sampler) -> np.ndarray:
    first = sampler.tube(sampler.log((12, 18), (6, 26)), bend=0.005)
    across = (first[-1, :2] - first[0, :2])[::-1] * (1, -1)
    shift = np.append(across / np.hypot(*across), 0) * first[0, 2] * sampler.linear((3, 5))
    bones = Lumen(sampler.shape, [first + k * shift for k in range(-2, 3)])
    cortex = bones.rim(2, sampler.linear((2, 4.5))) * (1 + 0.4 * sampler.field(25))
    return sampler.log((0.03, 0.1), (0.03, 0.25)) * (bones.inside(3) + sampler.linear((0, 1)) * cortex)


def spine(sampler: Sampler) -> np.ndarray:
    width = sampler.log((70, 100), (25, 110))
    height, angle = width * sampler.linear((0.6, 1.2)), sampler.linear((-0.3, 0.3), (0, 6.3))
    bodies, pedicles, centre = sampler.blank(), sampler.blank(), sampler.point()
    axis, side = np.array([-np.sin(angle), np.cos(angle)]), np.array([np.cos(angle), np.sin(angle)])
    for k in range(-4, 5):
        at = centre + k * height * 1.12 * axis
        _box(bodies, at, (width, height), np.degrees(angle) + sampler.linear((-5, 5)), 1.0)
        for way in (-0.3, 0.3):
            _disc(pedicles, at + way * width * side, width / 8, 0.6, 2)
    bodies = blur(bodies, sampler.linear((1, 2.5)))
    edges = 4 * bodies * (1 - bodies) * sampler.patches(18, -0.6)
    texture = bodies * (1 + 0.2 * sampler.field(4))
    return sampler.log((0.04, 0.1), (0.04, 0.25)) * (texture + edges + blur(pedicles, 1.5))


def bowel_gas(sampler: Sampler) -> np.ndarray:
    grain = sampler.log((18, 70))
    pockets = np.clip((np.abs(sampler.field(grain)) - sampler.linear((0.1, 0.9))) * grain / 6, 0, 1)
    mottle = 1 + sampler.linear((0, 0.7)) * sampler.field(sampler.linear((2, 5)))
    return -sampler.log((0.04, 0.3)) * pockets * sampler.patches(80, -0.3, 2) * mottle


def trabeculae(sampler: Sampler) -> np.ndarray:
    """The broken, winding ridges of overlapping bone."""
    grain = sampler.log((9, 36))
    ridges = np.maximum(1 - np.abs(sampler.field(grain)) * grain / sampler.linear((2.5, 6)), 0)
    return sampler.log((0.02, 0.16)) * blur(ridges, 0.8) * sampler.patches(grain, 0.0)


def angiogram(sampler: Sampler) -> np.ndarray:
    """Contrast-filled arteries: unlike a device they wind, fork, swell and taper away."""
    layer, radius, dark = sampler.blank(), sampler.log((3, 9)), sampler.log((0.1, 0.6))
    trunk = sampler.curve(2 * max(sampler.shape), 0.03)
    for k in range(sampler.rng.integers(3, 7)):
        points = trunk
        if k:
            points = sampler.curve(sampler.log((50, 180)), 0.05)
            points += trunk[int(len(trunk) * sampler.linear((0.25, 0.75)))] - points[0]
        taper = np.linspace(1, 0.1 if k else 0.5, len(points)) * np.exp(0.18 * sampler.wave(len(points), 4))
        taper *= sampler.linear((0.35, 0.7)) if k else 1
        stroke(layer, points, radius * taper + 0.3, dark * taper, 1.0, 0.0)
    return blur(layer, 1.0)


def fittings(sampler: Sampler, per_tile: float) -> np.ndarray:
    """Plates, holes, washers and screws."""
    density = sampler.blank()
    for _ in range(sampler.count(per_tile)):
        layer, at, size, kind = sampler.blank(), sampler.point(), sampler.log((5, 40)), sampler.rng.integers(4)
        angle = sampler.linear((0, 180))
        if kind == 0:
            _box(layer, at, (3 * size, size * sampler.linear((1, 4))), angle, sampler.linear((-0.15, 0.3)))
        elif kind == 1:
            _disc(layer, at, size / 2, sampler.linear((-0.35, 0.2)))
        elif kind == 2:
            _disc(layer, at, size / 3 + 3, sampler.linear((-0.2, 0.25)), int(sampler.linear((2, 6))))
        else:
            _box(layer, at, (size / 2 + 8, size / 5 + 3), angle, sampler.log((0.3, 0.8), (0.3, 2)))
        density += layer
    return density


def metal_hub(sampler: Sampler, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A machined part that hides whatever passes behind it: its density and its outline."""
    density, outline, radius = sampler.blank(), sampler.blank(), sampler.log((14, 70))
    dark = sampler.linear((0.7, 2.2))
    _disc(outline, at, radius, 1.0)
    for share in (1.0, *np.sort(sampler.rng.random(4))[::-1] * 0.9):
        _disc(density, at, radius * share, dark * (1 if share == 1 else sampler.linear((0.3, 1.1))))
    for _ in range(3):
        _box(density, at, (1.7 * radius, radius * sampler.linear((0.08, 0.2))), sampler.linear((0, 180)), dark)
    return density, outline


def lettering(sampler: Sampler) -> np.ndarray:
    layer = np.zeros(sampler.shape, np.uint8)
    x, y = sampler.point().astype(int).tolist()
    scale = sampler.log((0.35, 1.0))
    for line in range(sampler.rng.integers(1, 4)):
        text = "".join(map(chr, sampler.rng.integers(45, 123, sampler.rng.integers(2, 10))))
        origin = (x - 30, y + int(32 * scale * line))
        cv2.putText(layer, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, 255, 1, cv2.LINE_AA)
    return layer * np.float32(sampler.sign() * sampler.linear((0.4, 1.2)) / 255)


def collimator(sampler: Sampler) -> np.ndarray:
    """The shuttered part of the frame, in [0, 1]. On a bench it is a narrow border."""
    (h, w), shut = sampler.shape, sampler.blank() + 1
    if sampler.of(0, 0.35):
        radius, angle = sampler.linear((0.6, 2)) * w, sampler.linear((0, 6.3))
        away = (radius - sampler.linear((0.1, 0.45)) * w) * np.array([np.cos(angle), np.sin(angle)])
        _disc(shut, np.array([w, h]) / 2 + away, radius, 0.0)
    else:
        deep = sampler.of(0.6)
        left, top, right, bottom = (
            int(sampler.linear((0, 0.025), (-0.3, 0.28 if deep else 0.06)) * w) for _ in range(4)
        )
        cv2.rectangle(shut, (left, top), (w - right, h - bottom), 0.0, -1)
    return blur(shut, sampler.log((0.8, 2), (0.3, 3)))


def ecg_lead(sampler: Sampler) -> tuple[np.ndarray, np.ndarray]:
    """A cable that ends in a clip, not in a tip: its density, and where the cable alone could pass for a wire."""
    points = sampler.curve(2 * max(sampler.shape), sampler.log((0.003, 0.02)))
    points = points[: len(points) // 2]
    layer, clip, size = sampler.blank(), sampler.blank(), sampler.log((4, 14))
    ones = np.ones(len(points))
    stroke(layer, points, sampler.log((0.6, 2.5)) * ones, sampler.log((0.08, 0.5)) * ones, 1.0, 0.0)
    _disc(clip, points[-1], size, sampler.log((0.15, 0.8)), -1 if sampler.of(0.6) else 2)
    _box(clip, points[-1], (size * sampler.linear((1, 3)), size * 0.7), sampler.linear((0, 180)), sampler.log((0.3, 1)))
    cable = cv2.dilate((layer > 0).astype(np.float32), np.ones((7, 7), np.uint8))
    _disc(cable, points[-1], 2 * size + 6, 0.0)
    return layer + clip, cable


def glassware(sampler: Sampler) -> np.ndarray:
    """A tangle of clear tubes, each in front of the last, with shaded flanks, dark edges and highlights."""
    density = sampler.linear((0, 1.2)) * sampler.patches(sampler.log((50, 150)), 0.2, sampler.log((1, 30)))
    shade, calibre = sampler.linear((-0.1, 0.45)), sampler.log((4, 16))
    for _ in range(2 + sampler.count(3)):
        radius = calibre * sampler.log((0.6, 1.6))
        tube = Lumen(sampler.shape, [sampler.tube(radius, sampler.log((100, 400)), 0.25 / radius)])
        inside, flank = tube.inside(sampler.log((1, 3))), 1 - np.minimum(tube.chord / np.float32(radius), 1)
        body = shade + sampler.linear((-0.1, 0.1)) + sampler.linear((-0.3, 0.6)) * flank * (1 + 0.6 * sampler.field(25))
        edge = tube.rim(sampler.linear((0, 0.4 * radius)), sampler.linear((1, 3))) * sampler.patches(25, -0.3)
        shine = tube.rim(radius * sampler.linear((0.2, 0.8)), sampler.linear((1, 2.5))) * sampler.patches(14, 0.5, 2)
        body += sampler.log((0.05, 0.4)) * edge - sampler.linear((0.1, 0.7)) * shine
        density += sampler.linear((0.5, 0.95)) * inside * (body - density)
    return density
