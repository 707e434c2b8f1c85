"""The manual's examples run, and its tables match the code."""

import inspect
import re
import shlex
import tomllib
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3 import PPO

from cathgym.envs import observation, task
from cathgym.envs.noise import NoiseModel
from cathgym.envs.simulated import SimulatedEnv
from cathgym.physics.randomisation import TYPICAL
from cathgym.scenarios import load_scenario
from cathgym.scenarios.library import LIBRARY, make_device
from cathgym.testbed.config import Limits, read_config

ROOT = Path(__file__).parent.parent
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
RELEASED = ROOT / "tests" / "formats" / "examples-0.1.0.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES.get(page, page).read_text(encoding="utf-8"), re.S)


def run_examples(page):
    examples = blocks(page, "python")
    for code in examples:
        exec(code.replace("10_000", "1"), {})  # one rollout shows that it learns
    return len(examples)


def table(page, heading):
    section = PAGES[page].read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:1] == "|"]
    return {row[0]: row[1:] for row in rows[2:]}


@pytest.mark.parametrize("page", PAGES)
def test_examples_run_commands_parse_and_links_lead_somewhere(page, cli):
    run_examples(page)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("cathgym "):
            assert "Usage" in cli(*shlex.split(line, comments=True)[1:], "--help")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text(encoding="utf-8")):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_examples_of_the_released_manual_still_run(cli, monkeypatch):
    # A rollout of the default 2,048 steps from pixels takes ten seconds, and shows no more than a short one.
    monkeypatch.setattr("stable_baselines3.PPO", partial(PPO, n_steps=64))
    assert run_examples(RELEASED) == 6


def test_the_example_files_load(tmp_path):
    for page in ("scenarios", "testbed"):
        (tmp_path / page).write_text(blocks(page, "toml")[0])
    assert load_scenario(tmp_path / "scenarios").guidewire.sections == LIBRARY["guidewire"]["angled"].sections
    sections, short = (tomllib.loads(block) for block in blocks("devices", "toml"))
    phantom = load_scenario("phantom")
    assert make_device("guidewire", short["guidewire"], phantom.catheter) == phantom.guidewire
    assert make_device("catheter", sections["catheter"], phantom.catheter).shaped_mm == 37
    assert read_config(tmp_path / "testbed").limits == Limits()


def test_the_environment_tables():
    spans = {name: f"{part.start} to {part.stop - 1}" for name, part in observation.layout(4, True).items()}
    assert {name: row[0] for name, row in table("environments", "Observation").items()} == spans
    scales = [float(row[1].split()[0]) for row in table("environments", "Action").values()]
    assert scales == pytest.approx(observation.FULL_MOVE * observation.CONTROL_HZ)
    rewards = {name: float(row[0].split()[0]) for name, row in table("environments", "Reward and ending").items()}
    values = (task.PROGRESS_PER_MM, -task.STEP_COST, -task.FORCE_COST_PER_N, task.ARRIVAL_BONUS)
    assert rewards == dict(zip(task.REWARD_TERMS, values, strict=True))
    info = gym.make("CathTrack-Phantom-v0", observation="true").reset()[1]
    assert set(info) == {*table("environments", "Info"), *rewards}
    assert set(table("environments", "Settings")) == {
        *inspect.signature(SimulatedEnv).parameters,
        "segmenter",
        "tracker",
        "expect",
    }


def test_the_device_tables():
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+).*?\| ([\d.]+), (\d+) \|", PAGES["devices"].read_text("utf-8"), re.M)
    devices = [pair for named in LIBRARY.values() for pair in named.items()]
    for (name, device), (listed, *figures) in zip(devices, rows, strict=True):
        actual = device.diameter_mm, device.sections[0].stiffness_n_mm2, device.stiffness_n_mm2
        assert listed == name and list(map(float, figures)) == pytest.approx(actual, rel=0.04)


def test_the_noise_and_randomisation_tables():
    assert set(re.findall(r"\w+", " ".join(table("agents", "The noise model")))) == set(NoiseModel.model_fields)
    ranges = {name: f"{low:g} to {high:g}" for name, (low, high) in TYPICAL}
    assert {name: row[0] for name, row in table("scenarios", "Randomisation").items()} == ranges
