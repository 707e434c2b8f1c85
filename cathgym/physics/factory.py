"""Engines by name. Each loads on use, since the rod needs no pymunk or OpenCV."""

from cathgym.errors import UserError
from cathgym.physics.engine import Engine
from cathgym.physics.user_engine import UserEngine

ENGINES = ("pymunk", "rod")


def make_engine(engine: str | Engine | type) -> Engine:
    """One of ours by name, or the user's as an object or a class."""
    if not isinstance(engine, str):
        return UserEngine(engine)
    if engine == "pymunk":
        from cathgym.physics.planar import PlanarEngine

        return PlanarEngine()
    if engine == "rod":
        from cathgym.physics.rod.engine import RodEngine

        return RodEngine()
    raise UserError(f"engine {engine!r} is not one of {', '.join(ENGINES)}")
