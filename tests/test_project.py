import ast
import graphlib
import os
import subprocess
import sys
import tomllib
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = ("cathgym", "trackers", "scenarios", "agents")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def dotted(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "cathgym" else ("cathgym", *parts))


MODULES = {dotted(path): path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}
LEAVES = {"errors", "user_code", "storage"}
# What each part may import besides the leaves. `__init__` is the root, which only registers and names things.
LAYERS = {
    "trackers": set(),
    "scenarios": set(),
    "calibration": set(),
    "imaging": {"trackers", "scenarios", "calibration"},
}
LAYERS["physics"] = {"imaging", "scenarios"}
LAYERS["envs"] = {*LAYERS, "__init__"}
LAYERS["testbed"] = {*LAYERS, "__init__"}
LAYERS["agents"] = {*LAYERS, "__init__"}
LAYERS["cli"] = {*LAYERS, "__init__"}


def imported_by(module):
    """Our modules that this one imports, inside functions too."""
    for name in imports(MODULES[module]):
        parent = name.rpartition(".")[0]
        yield from [n for n in (name, f"{name}.__init__", parent, f"{parent}.__init__") if n in MODULES][:1]


def test_imports_run_one_way_between_packages():
    for module in set(MODULES) - {"cathgym.__init__", "cathgym.__main__"}:
        part = module.split(".")[1]
        assert {name.split(".")[1] for name in imported_by(module)} <= {part, *LEAVES, *LAYERS.get(part, ())}, module


def test_no_import_cycle_between_modules_or_folders():
    graph = {module: set(imported_by(module)) for module in MODULES if module != "cathgym.__init__"}
    graphlib.TopologicalSorter(graph).prepare()
    folders = defaultdict(set)
    for module, names in graph.items():
        for name in names:
            here, there = MODULES[module].parent, MODULES[name].parent
            if here != there and here.parent == there.parent != ROOT:  # the test above orders the top folders
                folders[here].add(there)
    graphlib.TopologicalSorter(folders).prepare()


def test_no_folder_is_a_heap():
    counts = Counter(path.parent for path in MODULES.values() if path.stem != "__init__")
    assert max(counts.values()) <= 12, counts.most_common(1)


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
