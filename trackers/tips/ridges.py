"""Compiled kernels that follow a device along its probability map. Points are (x, y) in pixels."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

MAX_HALF_WIDTH_PX = 14.0
SPOT_MASS = 2 * math.pi * 1.5**2  # of a certain tip's mark
SPOT_REACH_PX = 5


@njit(cache=True, nogil=True)
def value_at(image: np.ndarray, x: float, y: float) -> float:
    """Bilinear, and zero outside."""
    h, w = image.shape
    if not (-0.5 <= x <= w - 0.5 and -0.5 <= y <= h - 0.5):
        return 0.0
    x, y = min(max(x, 0.0), w - 1.001), min(max(y, 0.0), h - 1.001)
    i, j = int(y), int(x)
    u, v = x - j, y - i
    return (image[i, j] * (1 - u) + image[i, j + 1] * u) * (1 - v) + (
        image[i + 1, j] * (1 - u) + image[i + 1, j + 1] * u
    ) * v


@njit(cache=True, nogil=True)
def values_at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    values = np.empty(len(points))
    for i in range(len(points)):
        values[i] = value_at(image, points[i, 0], points[i, 1])
    return values


@njit(cache=True, nogil=True)
def cross_section(device: np.ndarray, x: float, y: float, dx: float, dy: float) -> tuple[float, float]:
    """How far to the left of a heading the device's middle lies, and its width."""
    mass, moment = 0.0, 0.0
    for way in (-1.0, 1.0):
        offset, peak = 0.25, 0.0
        while offset < MAX_HALF_WIDTH_PX:
            value = value_at(device, x - dy * way * offset, y + dx * way * offset)
            peak = max(peak, value)
            if offset > 1.5 and value < max(0.15 * peak, 0.04):
                break
            mass, moment, offset = mass + value, moment + value * way * offset, offset + 0.5
    return moment / (mass + 0.05), mass / 2


@njit(cache=True, nogil=True)
def centred(device: np.ndarray, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A path moved onto the device's middle, and the device's width along it."""
    out, widths = path.copy(), np.zeros(len(path))
    for i in range(len(path)):
        a, b = max(i - 2, 0), min(i + 2, len(path) - 1)
        dx, dy = path[b, 0] - path[a, 0], path[b, 1] - path[a, 1]
        norm = math.hypot(dx, dy) + 1e-9
        shift, widths[i] = cross_section(device, path[i, 0], path[i, 1], dx / norm, dy / norm)
        if abs(shift) < 1.5:  # more is a crossing, not an error
            out[i, 0], out[i, 1] = path[i, 0] - dy / norm * shift, path[i, 1] + dx / norm * shift
    return out, widths


@njit(cache=True, nogil=True)
def toward_shaft(device: np.ndarray, tip: np.ndarray) -> np.ndarray:
    """The direction from a free end in which its device lies."""
    heading = np.zeros(2)
    for v in range(-4, 5):
        for u in range(-4, 5):
            if u * u + v * v <= 16:
                weight = value_at(device, tip[0] + u, tip[1] + v)
                heading[0], heading[1] = heading[0] + weight * u, heading[1] + weight * v
    return heading


@njit(cache=True, nogil=True)
def walk(device: np.ndarray, start: np.ndarray, heading: np.ndarray, steps: int) -> np.ndarray:
    """A path of 1 px steps along a device, for as long as it lasts."""
    path = np.empty((steps + 1, 2))
    x, y, dx, dy, last = start[0], start[1], heading[0], heading[1], 0
    path[0] = start
    for i in range(1, steps + 1):
        norm = math.hypot(dx, dy) + 1e-9
        dx, dy = dx / norm, dy / norm
        shift = min(max(cross_section(device, x + dx, y + dy, dx, dy)[0], -0.8), 0.8)
        x, y = x + dx - dy * shift, y + dy + dx * shift
        dx, dy = dx - 0.4 * dy * shift, dy + 0.4 * dx * shift
        path[i, 0], path[i, 1] = x, y
        if value_at(device, x, y) > 0.25:
            last = i
        elif i - last > 5:
            break
    return path[: last + 1]


class Profile(NamedTuple):
    """What lies along a path, at each of its points."""

    seen: np.ndarray  # the device's probability
    catheter: np.ndarray  # the probability that it is the catheter
    width: np.ndarray  # as segmented
    absorbance: np.ndarray  # of the shadow in the image itself,
    moment: np.ndarray  # and its first moment, which also grows with width
    background: np.ndarray  # the log level beside it


@njit(cache=True, nogil=True)
def profile_along(
    device: np.ndarray, catheter: np.ndarray, grey: np.ndarray, floor: float, path: np.ndarray
) -> Profile:
    """Each side's shadow is measured against its own background and the lesser counts, so a wall adds nothing."""
    widths = centred(device, path)[1]
    reach = int(np.sort(widths)[int(0.8 * len(widths))] / 2 + 2)
    absorbance, moments, backgrounds = np.zeros(len(path)), np.zeros(len(path)), np.zeros(len(path))
    levels = np.empty(reach + 2)
    h, w = grey.shape
    for i in range(len(path)):
        a, b = max(i - 2, 0), min(i + 2, len(path) - 1)
        dx, dy = path[b, 0] - path[a, 0], path[b, 1] - path[a, 1]
        norm = math.hypot(dx, dy) + 1e-9
        for way in (-1.0, 1.0):
            for n in range(reach + 2):
                offset = way * (n + 0.5) / norm
                x, y = min(max(path[i, 0] - dy * offset, 0), w - 1), min(max(path[i, 1] + dx * offset, 0), h - 1)
                levels[n] = math.log(max(value_at(grey, x, y), 0.0) + floor)
            background, total, moment = (levels[-1] + levels[-2]) / 2, 0.0, 0.0
            for n in range(reach):
                total, moment = total + background - levels[n], moment + (n + 0.5) * (background - levels[n])
            backgrounds[i] += background / 2
            if way < 0 or total < absorbance[i]:
                absorbance[i], moments[i] = total, moment
    return Profile(values_at(device, path), values_at(catheter, path), widths, absorbance, moments, backgrounds)


@njit(cache=True, nogil=True)
def nearest_on(path: np.ndarray, x: float, y: float) -> tuple[int, float]:
    """The index of the path's nearest point, and the distance to it."""
    best, least = 0, np.inf
    for i in range(len(path)):
        squared = (path[i, 0] - x) ** 2 + (path[i, 1] - y) ** 2
        if squared < least:
            best, least = i, squared
    return best, math.sqrt(least)


@njit(cache=True, nogil=True)
def mass_at(heat: np.ndarray, x: float, y: float) -> float:
    """Of whatever a tip map marks round a point. A mass of 1 is a certain tip."""
    top, left = round(y) - SPOT_REACH_PX, round(x) - SPOT_REACH_PX
    size = 2 * SPOT_REACH_PX + 1
    return min(heat[max(top, 0) : max(top + size, 0), max(left, 0) : max(left + size, 0)].sum() / SPOT_MASS, 1.0)


def log_mass(mass: float) -> float:
    """Zero for a fair mark, and about -2.5 for none."""
    return math.log((mass + 0.02) / 0.25)


@njit(cache=True, nogil=True)
def three_points(path: np.ndarray, spacing: float) -> np.ndarray:
    """T0, T1 and T2 on a path that starts at the tip. A fitted parabola steadies the last two."""
    moments, sums, arc = np.zeros(3), np.zeros((2, 2)), 0.0
    for i in range(1, len(path)):
        arc += math.hypot(path[i, 0] - path[i - 1, 0], path[i, 1] - path[i - 1, 1])
        if arc > 2 * spacing + 2.5:
            break
        for axis in range(2):
            sums[0, axis] += arc * (path[i, axis] - path[0, axis])
            sums[1, axis] += arc**2 * (path[i, axis] - path[0, axis])
        for power in range(3):
            moments[power] += arc ** (power + 2)
    a, b, c = moments[0] + 1e-9, moments[1], moments[2] + 1e-9
    bends = arc >= 2 * spacing and len(path) > 3  # a stub of shaft gives a direction, but no curvature
    out = np.empty((3, 2))
    for axis in range(2):
        curve = (a * sums[1, axis] - b * sums[0, axis]) / (a * c - b * b + 1e-9) if bends else 0.0
        slope = (sums[0, axis] - b * curve) / a
        for point in range(3):
            out[point, axis] = path[0, axis] + slope * point * spacing + curve * (point * spacing) ** 2
    return out


@njit(cache=True, nogil=True)
def spots(heat: np.ndarray, floor: float) -> np.ndarray:
    """A tip map's marks, strongest first: rows of x, y and mass. A mass of 1 is a certain tip."""
    h, w = heat.shape
    found = []
    for y in range(h):
        for x in range(w):
            if heat[y, x] < floor:
                continue
            top, mass, weight, sx, sy = True, 0.0, 0.0, 0.0, 0.0
            for v in range(max(y - SPOT_REACH_PX, 0), min(y + SPOT_REACH_PX + 1, h)):
                for u in range(max(x - SPOT_REACH_PX, 0), min(x + SPOT_REACH_PX + 1, w)):
                    top &= heat[v, u] < heat[y, x] or (heat[v, u] == heat[y, x] and (v, u) >= (y, x))
                    core = max(heat[v, u] - 0.25 * heat[y, x], 0.0)
                    mass, weight, sx, sy = mass + heat[v, u], weight + core, sx + core * u, sy + core * v
                if not top:
                    break
            if top:
                found.append((sx / weight, sy / weight, min(mass / SPOT_MASS, 1.0)))
    out = np.empty((len(found), 3))
    for i, spot in enumerate(found):
        out[i, 0], out[i, 1], out[i, 2] = spot
    return out[np.argsort(-out[:, 2])]


@njit(cache=True, nogil=True)
def chains(skeleton: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A skeleton with an empty border, cut at its forks: pixels in order, and where each chain starts."""
    ys, xs = np.nonzero(skeleton)
    free = np.zeros(skeleton.shape, np.bool_)
    for y, x in zip(ys, xs):  # noqa: B905
        free[y, x] = skeleton[y - 1 : y + 2, x - 1 : x + 2].sum() <= 3
    pixels, starts, n = np.empty((len(ys), 2)), [0], 0
    for y, x in zip(ys, xs):  # noqa: B905
        if not free[y, x] or free[y - 1 : y + 2, x - 1 : x + 2].sum() > 2:
            continue
        while free[y, x]:
            free[y, x] = False
            pixels[n, 0], pixels[n, 1] = x, y
            n += 1
            step = np.argmax(free[y - 1 : y + 2, x - 1 : x + 2])
            y, x = y + step // 3 - 1, x + step % 3 - 1
        starts.append(n)
    return pixels, np.array(starts)
