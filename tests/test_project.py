import ast
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ("cathgym", "trackers", "scenarios", "agents")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FOLDERS)
def test_import_rules(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for name in imports(path):
            if folder in ("trackers", "scenarios") and name.startswith(("cathgym", "gymnasium")):
                assert name.startswith((f"cathgym.{folder}", "cathgym.storage", "cathgym.errors")), (path, name)
            if "cli" not in path.parts and path.name != "__main__.py":
                assert not name.startswith("cathgym.cli"), (path, name)
                assert folder == "agents" or not name.startswith("cathgym.agents"), (path, name)


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [path.parent.relative_to(ROOT).parts for folder in FOLDERS for path in (ROOT / folder).rglob("__init__.py")]
    assert set(listed) == {".".join(parts if parts[0] == "cathgym" else ("cathgym", *parts)) for parts in found}


def python(script, folder):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def test_importing_loads_nothing_heavy(tmp_path):
    loaded = python("import sys, cathgym.cli; print(*sys.modules)", tmp_path).split()
    assert not {"torch", "cv2", "numba", "scipy", "onnxruntime"} & set(loaded)


def test_commands_open_no_connection_and_telemetry_is_off_before_onnxruntime_loads(tmp_path, video):
    script = f"""
import os, sys
def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname", "socket.bind"):
        print("NETWORK", event, arguments)
    if event == "import" and arguments[0] == "onnxruntime":
        print("telemetry disabled:", os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(audit)
from cathgym.cli import run
for command in (
    "track {video}",
    "train CathTrack-Phantom-v0 --out run --steps 64 --episodes 0 --workers 1",
    "study bundled --out study --episodes 1 --only bias --workers 1",
    "segmenter train --steps 1 --arch segformer-b0 --crop-px 64",
):
    assert run(command.split()) == 0
"""
    said = python(script, tmp_path)
    assert "NETWORK" not in said and "telemetry disabled: 1" in said and "telemetry disabled: None" not in said
