"""Whether vessels have a size that is plausible in mm."""

import numpy as np

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import Anatomy

SPAN_MM, WIDEST_MM = (15.0, 2500.0), (0.45, 60.0)  # of the whole tree, and of its largest radius
# Trees that are both shorter and narrower than one of these pairs: a brain's arteries in cm, an arch, a whole aorta.
LIKELY_CM = ((20.0, np.inf), (36.0, 2.0), (70.0, 1.2))
BODY_CM, ANEURYSM_CM = 80.0, 4.0  # a wider test, for a program that usually writes cm
UNITS = {10: "cm", 1000: "metres", 0.001: "microns", 0.1: "tenths of a mm", 0.01: "hundredths of a mm"}


def check_unit(anatomy: Anatomy, is_stated: bool, scale: float = 1.0) -> None:
    """`scale` has been applied. Where the user or the file stated the unit, only an impossible size is refused."""
    rows = np.vstack([curve.rows_mm for curve in anatomy.curves])
    span, widest = np.ptp(rows[:, :3], axis=0).max(), rows[:, 3].max()
    is_possible = _is_possible(span, widest)
    is_doubtful = _is_likely_cm(span, widest) or (anatomy.is_usually_cm and span < BODY_CM and widest < ANEURYSM_CM)
    if is_possible and (is_stated or not is_doubtful):
        return
    fitting = [u for u in UNITS if _is_possible(span * u, widest * u) and not _is_likely_cm(span * u, widest * u)]
    advice = "give --scale, the mm in one unit of the file"
    if fitting:
        unit = UNITS.get(round(fitting[0] * scale, 9))
        advice = f"give --scale {fitting[0] * scale:g}" + (f" if the file is in {unit}" if unit else "")
    raise UserError(
        f"the vessels span {span:.3g} with radii up to {widest:.3g}, which is implausible in mm: {advice}"
        + (", or --scale 1 if it is in mm" if is_possible else "")
    )


def _is_possible(span: float, widest: float) -> bool:
    return SPAN_MM[0] <= span <= SPAN_MM[1] and WIDEST_MM[0] <= widest <= WIDEST_MM[1]


def _is_likely_cm(span: float, widest: float) -> bool:
    return any(span < most_span and widest < most_radius for most_span, most_radius in LIKELY_CM)
