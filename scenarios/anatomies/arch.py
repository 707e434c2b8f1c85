"""Random aortic arches, from the femoral artery to the five supra-aortic branches.

Axes: x to the patient's left, y to the feet, z to the back. Shapes are laid out in the arch's own plane, which
is then turned about the long axis as a real arch is, so that a left anterior oblique view opens it.
"""

import numpy as np

from cathgym.scenarios.anatomies.curves import smooth_branch
from cathgym.scenarios.devices import DEFAULT_CATHETER, DEFAULT_GUIDEWIRE
from cathgym.scenarios.scenario import Scenario, Target, View
from cathgym.scenarios.tree import Branch, VesselTree, arc_lengths

# How far round toward the heart the branches leave, in degrees from the apex.
ORIGIN_DEG = {"I": (-14, 0), "II": (2, 16), "III": (18, 34)}
BOVINE_SHARE = 0.2
# A wire for the neck has a long soft end, so at a sharp take-off it prolapses without the catheter.
FLOPPY_WIRE = DEFAULT_GUIDEWIRE.model_copy(update={"soft_mm": 28.0, "transition_mm": 80.0}).in_sections()
SELECTIVE_CATHETER = DEFAULT_CATHETER.model_copy(update={"bend_deg": 75.0, "bend_radius_mm": 13.0}).in_sections()


def aortic_arch(number: int) -> Scenario:
    rng = np.random.default_rng(number)
    u = rng.uniform
    kind, bovine = ("I", "II", "III")[rng.integers(3)], rng.random() < BOVINE_SHARE
    size, radius = u(0.88, 1.1), u(10.5, 14)
    half, rise, top = size * u(33, 40), size * u(32, 42), u(4, 12)
    shift = u(*ORIGIN_DEG[kind])

    def on_arch(degrees: float) -> np.ndarray:
        """0 is the apex; the angle grows toward the heart."""
        angle = np.radians(degrees)
        return np.array([-half * np.sin(angle), top + rise * (1 - np.cos(angle)), 4 * np.sin(2 * angle)])

    sway, level = u(-1, 1, (4, 2)) * [[8, 6], [6, 8], [5, 6], [3, 4]], top + rise
    aorta = [
        (half - 30 + sway[0, 0], 420, sway[0, 1] - 12, 4.5),
        (half - 14, 360, 0, 5.5),
        (half + sway[1, 0], 290, sway[1, 1], 0.68 * radius),
        (half + sway[2, 0], 190, sway[2, 1], 0.75 * radius),
        (half + sway[3, 0], level + 55, sway[3, 1], 0.82 * radius),
        *((*on_arch(degrees), radius * (0.94 + degrees / 1000)) for degrees in range(-90, 91, 30)),
        (-half + 6, level + 30, -3, 1.05 * radius),
    ]

    def leaving(start: np.ndarray, lean_deg: tuple[float, float], length: float, wide: float) -> np.ndarray:
        """A branch that leans from the vertical, toward +x, by two angles: at its start and at its end."""
        lean = np.radians(np.linspace(*lean_deg, 3) + u(-6, 6, 3))
        steps = np.column_stack([np.sin(lean), -np.cos(lean), u(-0.2, 0.2) + u(-0.1, 0.1, 3)])
        points = start + np.vstack([np.zeros(3), np.cumsum(steps, axis=0) * length / 3])
        return np.column_stack([points, wide * np.array([1.35, 1, 0.92, 0.85])])

    def to_neck(start: np.ndarray) -> float:
        return start[1] + 86

    trunk = leaving(on_arch(26 + shift + u(-3, 3)), (-26 - shift / 4, -14), size * u(44, 52), u(5.2, 6.4))
    fork = trunk[-1, :3]
    carotid = on_arch(-2 + shift + u(-3, 3))
    if bovine:
        carotid = trunk[0, :3] + (trunk[1, :3] - trunk[0, :3]) * u(0.6, 0.9)
    subclavian = on_arch(-32 + shift + u(-4, 4))
    layout = [
        ("aorta", None, np.array(aorta)),
        ("brachiocephalic", "aorta", trunk),
        ("right carotid", "brachiocephalic", leaving(fork, (4, 0), to_neck(fork), u(3.3, 4))),
        ("right subclavian", "brachiocephalic", leaving(fork, (-48, -92), 42, u(3.6, 4.3))),
        (
            "left carotid",
            "brachiocephalic" if bovine else "aorta",
            leaving(carotid, (38, -6) if bovine else (2 + max(shift, 0) / 2, 2), to_neck(carotid), u(3.5, 4.4)),
        ),
        ("left subclavian", "aorta", leaving(subclavian, (10, 50), size * 80, u(4.2, 5))),
    ]
    obliquity = u(25, 45)
    turn = View(primary_deg=obliquity).rotation
    branches: list[Branch] = []
    for name, parent, rows in layout:
        branches.append(smooth_branch(name, parent, np.column_stack([rows[:, :3] @ turn, rows[:, 3]])))
    lengths = {branch.name: arc_lengths(branch.rows_mm) for branch in branches}
    nearest = {"brachiocephalic": 28, "right carotid": 18, "right subclavian": 18}
    targets = tuple(
        Target(branch=name, from_mm=nearest.get(name, 36), to_mm=lengths[name][-1] - 6) for name, _, _ in layout[1:]
    )
    # The catheter's tip starts in the descending aorta, 35 mm inside the view.
    start = float(np.interp(-68, -branches[0].rows_mm[:190, 1], lengths["aorta"][:190]))
    return Scenario(
        f"arch {number}, type {kind}{', bovine' * bovine}",
        VesselTree(branches),
        targets,
        FLOPPY_WIRE.placed(720, start + 18),
        SELECTIVE_CATHETER.placed(700, start),
        View(primary_deg=obliquity + u(-12, 12), secondary_deg=u(-8, 8), box_mm=(-102, -102, 102, 102)),
        max_steps=300,
    )
