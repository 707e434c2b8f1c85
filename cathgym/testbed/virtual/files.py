"""A virtual rig's calibration and testbed files."""

from pathlib import Path
from typing import Any

import tomlkit

from cathgym.calibration import Calibration
from cathgym.storage.claims import check_output
from cathgym.storage.output import write_whole
from cathgym.testbed.config import FORMAT_VERSION

CALIBRATION, TESTBED = "virtual-calibration.toml", "virtual-testbed.toml"
HEADING = "# The virtual testbed rewrites this file at each start: edit a copy.\n"
OUR_STARTS = (HEADING.encode(), b"format_version = 1\n")  # the second is 0.1.0's


def write_testbed(folder: Path, calibration: Calibration, camera: str, port: str, settings: dict[str, Any]) -> Path:
    """`settings` are further entries. Returns the testbed's file."""
    robot = {"driver": "grbl", "port": port} | settings.get("robot", {})
    entries = {"format_version": FORMAT_VERSION, "calibration": CALIBRATION, "camera": {"source": camera}}
    texts = {CALIBRATION: calibration.toml(), TESTBED: tomlkit.dumps(entries | settings | {"robot": robot})}
    for name, text in texts.items():
        check_output(folder / name, lambda path: path.read_bytes().startswith(OUR_STARTS))
        write_whole(folder / name, HEADING + text)
    return folder / TESTBED
