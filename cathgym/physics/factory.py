"""Engines by name. Each loads on use, since the rod needs no pymunk or OpenCV."""

from cathgym.errors import UserError
from cathgym.physics.engine import Engine

ENGINES = ("pymunk", "rod")


def make_engine(name: str) -> Engine:
    if name == "pymunk":
        from cathgym.physics.planar import PlanarEngine

        return PlanarEngine()
    if name == "rod":
        from cathgym.physics.rod.engine import RodEngine

        return RodEngine()
    raise UserError(f"engine {name!r} is not one of {', '.join(ENGINES)}")
