"""The options of `reset`."""

from typing import Any

from cathgym.errors import UserError

FOR_WRAPPERS = ("minari_autoseed",)  # Minari's DataCollector reads this one, and passes it on


def checked_options(options: dict[str, Any] | None, known: tuple[str, ...]) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, dict):
        raise UserError(f"reset's options are a dict, not {options!r:.60}")
    for name in options:
        if name not in known + FOR_WRAPPERS:
            raise UserError(f"reset option {name!r} is unknown: this environment takes {', '.join(known) or 'none'}")
    return options


def tracking_defaults(roadmap: bool, devices: int, point_spacing_mm: float) -> dict[str, Any]:
    """What an environment of frames passes on to the wrapper that tracks them."""
    expect = "both" if devices == 2 else None
    return {"roadmap": roadmap, "devices": devices, "point_spacing_mm": point_spacing_mm, "expect": expect}
