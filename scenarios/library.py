"""Devices by name. `docs/devices.md` gives the source of each figure.

Scenario files may hold these names, so an entry never changes once it is released.
"""

import math
from typing import Any

from cathgym.errors import UserError
from cathgym.scenarios.devices import MIN_INSERTION_MM, SHAFT_MM, Device, OneBendDevice, Section
from cathgym.storage.settings import validated

WIRE_MM, SMALL_WIRE_MM, MICROWIRE_MM = 0.89, 0.46, 0.36  # 0.035, 0.018 and 0.014 in
FIVE_FRENCH_MM, SMALL_CATHETER_MM, MICROCATHETER_MM = 1.67, 1.0, 0.75
WIRE_N_MM2 = 520.0  # the "stiff" Amplatz wire of Harrison et al., 2011
CATHETER_MM, CATHETER_N_MM2 = 2.0, 736.0  # stEVE's Simmons catheter
# Of the shaft's stiffness: a wire's end; that of a catheter that must hold a shape; and one that must yield.
TIP_SHARE, SHAPED_TIP_SHARE, SOFT_TIP_SHARE = 0.2, 0.4, 0.07
RIM_FRICTION = 1.0  # a catheter's end is a square-cut rim, which digs into a wall where a wire's round end slides
LENGTH_MM = 1000.0  # until a scenario places the device
THINNEST_MM, SOFTEST_N_MM2, TIGHTEST_MM = 0.1, 0.01, 0.9  # past these, a figure is in the wrong unit
Stretch = tuple[float, float]  # a length in mm, and its bend in degrees


def _straight(length_mm: float) -> Stretch:
    return length_mm, 0.0


def _arc(bend_deg: float, radius_mm: float) -> Stretch:
    return round(math.radians(abs(bend_deg)) * radius_mm, 2), bend_deg


def _sections(
    diameter_mm: float, shaft: float, tip_share: float, taper_mm: float, shape: tuple[Stretch, ...]
) -> tuple[Section, ...]:
    """A soft end of this shape, from the tip; then a taper to the shaft's stiffness."""
    soft = Section(length_mm=taper_mm, diameter_mm=diameter_mm, stiffness_n_mm2=round(shaft * tip_share, 2))
    return (
        *(soft.model_copy(update={"length_mm": float(mm), "bend_deg": float(deg)}) for mm, deg in shape),
        soft.model_copy(update={"tapered": True}),
        Section(length_mm=SHAFT_MM, diameter_mm=diameter_mm, stiffness_n_mm2=round(shaft, 2)),
    )


def _wire(diameter_mm: float, tip_share: float, *shape: Stretch) -> Device:
    """A rod's stiffness goes with the fourth power of its diameter."""
    sections = _sections(diameter_mm, WIRE_N_MM2 * (diameter_mm / WIRE_MM) ** 4, tip_share, 40, shape)
    return Device(length_mm=LENGTH_MM, start_mm=MIN_INSERTION_MM, sections=sections)


def _catheter(diameter_mm: float, tip_share: float, *shape: Stretch) -> Device:
    sections = _sections(diameter_mm, CATHETER_N_MM2 * (diameter_mm / CATHETER_MM) ** 4, tip_share, 30, shape)
    return Device(length_mm=LENGTH_MM, start_mm=MIN_INSERTION_MM, sections=sections, tip_friction=RIM_FRICTION)


SIMMONS = _straight(5), _arc(-60, 25), _straight(10), _arc(20, 20), _straight(5), _arc(185, 6)
HEADHUNTER = _straight(4), _arc(50, 12), _straight(10), _arc(-45, 40)
LIBRARY = {
    "guidewire": {
        "straight": _wire(WIRE_MM, TIP_SHARE, _straight(20)),
        "angled": _wire(WIRE_MM, TIP_SHARE, _arc(85, 10), _straight(6)),
        "j": _wire(WIRE_MM, SOFT_TIP_SHARE, _straight(2), _arc(180, 3), _straight(10)),
        "small": _wire(SMALL_WIRE_MM, TIP_SHARE, _arc(90, 6), _straight(10)),
        "microwire": _wire(MICROWIRE_MM, TIP_SHARE, _arc(90, 4), _straight(10)),
    },
    "catheter": {
        "guide": _catheter(FIVE_FRENCH_MM, SOFT_TIP_SHARE, _straight(4), _arc(25, 12), _straight(25)),
        "vertebral": _catheter(FIVE_FRENCH_MM, SHAPED_TIP_SHARE, _straight(6), _arc(45, 12), _straight(5)),
        "headhunter": _catheter(FIVE_FRENCH_MM, SHAPED_TIP_SHARE, *HEADHUNTER),
        "simmons": _catheter(FIVE_FRENCH_MM, SHAPED_TIP_SHARE, *SIMMONS),
        "small": _catheter(SMALL_CATHETER_MM, SHAPED_TIP_SHARE, _straight(3), _arc(45, 10), _straight(4)),
        "microcatheter": _catheter(MICROCATHETER_MM, SOFT_TIP_SHARE, _straight(80)),
    },
}


def make_device(role: str, wanted: Any, placed_as: Device) -> Device:
    """A guidewire or a catheter from a name, or from a table with `name`, with `sections` or with one bend's keys.

    A name and a table of sections take `length_mm` and `start_mm` from `placed_as`, unless they give their own.
    """
    if isinstance(wanted, Device):
        return wanted
    table = {"name": wanted} if isinstance(wanted, str) else wanted
    if not isinstance(table, dict):
        raise UserError(f"{role} is a name or a table, not {wanted!r:.60}")
    form = next((key for key in ("name", "sections", "diameter_mm") if key in table), None)
    if form is None:
        raise UserError(f"{role} needs a name, or sections, or the keys of a device with one bend")
    if "start_branch" in table:
        raise UserError(f"{role}: start_branch holds for both devices, so it belongs at the top of the scenario's file")
    foreign = set(table) & ({"sections", *OneBendDevice.model_fields} - {form, "length_mm", "start_mm"})
    if form != "diameter_mm" and foreign:
        raise UserError(f"{role}: {min(foreign)} cannot be given beside {form}. To change a device, give its sections")
    table = {"length_mm": placed_as.length_mm, "start_mm": placed_as.start_mm} | table
    if form == "diameter_mm":
        return validated(OneBendDevice, table, role).in_sections()
    if form == "name":
        name, known = table.pop("name"), LIBRARY[role]
        if (key := str(name).lower()) not in known:
            raise UserError(f"{role} {name!r} is not one of {', '.join(known)}")
        table = {"sections": known[key].sections, "tip_friction": known[key].tip_friction} | table
    if not (isinstance(table["sections"], list | tuple) and table["sections"]):
        raise UserError(f"{role}: sections is a list of one or more tables, from the tip")
    device = validated(Device, table, role)
    for number, section in enumerate(device.sections):
        _check_units(section, f"{role}: sections.{number}")
    return device


def _check_units(section: Section, label: str) -> None:
    if section.diameter_mm < THINNEST_MM:
        raise UserError(f"{label} is {section.diameter_mm:g} mm thick, thinner than any device: is that in inches?")
    if section.stiffness_n_mm2 < SOFTEST_N_MM2:
        raise UserError(f"{label} has {section.stiffness_n_mm2:g} N mm², softer than any device: is that in N m²?")
    if section.length_mm < TIGHTEST_MM * math.radians(abs(section.bend_deg)):
        raise UserError(f"{label} bends with a radius under {TIGHTEST_MM:g} mm: its length_mm is that of the arc")
