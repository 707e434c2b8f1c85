"""Files stored by each format version. They must keep opening: never regenerate them."""

import re
import shutil
import zlib
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from cathgym import Calibration
from cathgym.agents.policies import load_policy
from cathgym.agents.study.folder import StudyManifest
from cathgym.envs.noise import load_noise
from cathgym.scenarios import load_scenario
from cathgym.testbed.config import read_config
from cathgym.testbed.diagnostics import training_settings
from cathgym.trackers import Tracker
from cathgym.trackers.io.recording import recorded_hints
from cathgym.trackers.io.sources import Source
from cathgym.trackers.segmentation.manifest import SegmenterManifest
from cathgym.trackers.segmentation.networks import build_network, load_network, save_network
from cathgym.trackers.segmentation.segmenters import load_segmenter
from cathgym.trackers.tips.judge import load_judge

HERE = Path(__file__).parent
Kind = namedtuple("Kind", "wide")


def act(path):
    policy, env = load_policy(path), gym.make("CathTrack-Phantom-v0", observation="true")
    policy.start(env, 0)
    return policy(np.linspace(-1, 1, 44, dtype=np.float32), {})[0]


OPENERS = {
    "scenario-1.toml": (lambda p: load_scenario(p).tree.depth_mm.max(), 140),
    "scenario-2.toml": (lambda p: sum(d.shaped_mm for d in load_scenario(p).devices), 28.42),
    "noise-1.toml": (lambda p: load_noise(p)[0].dropout[1], 0.2),
    "calibration-1.toml": (lambda p: Calibration.of(p).to_mm([62, 32])[0], 32.5),
    "testbed-1.toml": (lambda p: read_config(p).limits.speed_mm_s, 12),
    "check-1.toml": (lambda p: training_settings(p)["randomise"]["gain"][1], 1.15 * 1.1),
    "policy-1": (act, -0.6819),
    "segmenter-1": (lambda p: load_segmenter(p)(np.eye(32, dtype=np.float32), 1.0)[0].mean(), 0.8610),
    "recording-1": (
        lambda p: sum(frame.image.mean() + frame.step["applied_action"][0] for frame in Source(p)),
        31,
    ),
    "noise-2.toml": (lambda p: load_noise(p)[1].weight, 0.25),
    "judge-1": (lambda p: load_judge(p).each("kind", [SimpleNamespace(features=Kind(2.0))])[0], 0.8935),
    "calibration-2.toml": (lambda p: len(Calibration.of(p).picture), 335),
    "recording-2": (lambda p: sum(frame.image.mean() for frame in Source(p)) + recorded_hints(p)["mm_per_px"], 20.4),
    "study-1": (lambda p: StudyManifest.read(p).episodes, 3),
}


@pytest.mark.parametrize("name", OPENERS)
def test_opens_and_a_newer_version_is_refused(name, tmp_path):
    opener, value = OPENERS[name]
    assert opener(HERE / name) == pytest.approx(value, abs=1e-3)
    newer = Path((shutil.copytree if (HERE / name).is_dir() else shutil.copy)(HERE / name, tmp_path / name))
    file = next(newer.glob("*.json")) if newer.is_dir() else newer
    file.write_text(re.sub(r'(format_version"?(?::| =) ?)\d', r"\g<1>99", file.read_text()))
    with pytest.raises(ValueError, match="newer CathTrack"):
        opener(newer)


@pytest.mark.parametrize(("name", "load"), [("policy-1", load_policy), ("segmenter-1", load_segmenter)])
def test_pickled_weights_are_refused_unrun(name, load, tmp_path):
    folder = shutil.copytree(HERE / name, tmp_path / name)
    (folder / "weights.safetensors").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    with pytest.raises(ValueError, match="damaged"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("version", "tensors", "digest"), [(1, 80, 3102442405), (2, 98, 2532800522)])
def test_the_compact_network_keeps_the_layers_of_each_version(version, tensors, digest, tmp_path):
    """A sample would take megabytes, so the digest of the layers' names and shapes stands in for one."""
    manifest = SegmenterManifest(format_version=version)
    save_network(build_network(manifest), manifest, tmp_path)
    layers = sorted((name, tuple(tensor.shape)) for name, tensor in load_network(tmp_path).state_dict().items())
    assert (len(layers), zlib.crc32(repr(layers).encode())) == (tensors, digest)
    assert Tracker(segmenter=tmp_path).update(np.eye(64)).points_px.shape == (2, 3, 2)
