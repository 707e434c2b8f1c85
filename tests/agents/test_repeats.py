"""A command that finds an earlier run in its folder."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cathgym.agents import fingerprint
from cathgym.agents.policies import BUNDLED, load_policy
from cathgym.agents.training import loop
from cathgym.agents.training.config import Run
from cathgym.envs.noise import FITTED
from cathgym.trackers.segmentation.manifest import BUNDLED as TRACKER

PHANTOM = "CathTrack-Phantom-v0"
TRAIN = f"train {PHANTOM} --out run --steps 16 --episodes 0 --workers 1"
BRIEF = "--out run --episodes 1 --workers 1 --engine rod --set max_episode_steps=2"


def edit(name):
    with open(name, "a") as file:
        file.write("\n")


@pytest.mark.parametrize(
    ("command", "edited", "named"),
    [
        (f"{TRAIN} --noise noise.toml", "noise.toml", "noise"),
        (TRAIN, "noise.toml", "noise"),
        (f"{TRAIN} --init start", "start/weights.safetensors", "starting policy"),
        (f"study push {BRIEF} --only tracked", "tracker/judge.json", "bundled tracker"),
        (f"evaluate push {BRIEF} --videos 0 --segmenter tracker/model.onnx", "tracker/judge.json", "segmenter"),
    ],
)
def test_a_changed_input_is_refused(cli, tmp_path, monkeypatch, command, edited, named):
    monkeypatch.setattr(fingerprint, "FITTED", Path(shutil.copy(FITTED, "noise.toml")))
    monkeypatch.setattr(fingerprint, "BUNDLED", Path(shutil.copytree(TRACKER, "tracker")))
    shutil.copytree(BUNDLED / "phantom", "start")
    cli(*command.split())
    if edited.endswith(".safetensors"):
        shutil.copy("run/weights.safetensors", edited)
    else:
        edit(edited)
    assert f"the {named} has changed" in cli(*command.split(), fails=True)


def test_a_folder_of_pictures_counts_by_its_contents(tmp_path):
    digests = set()
    for level in (1, 1, 2):
        cv2.imwrite(str(tmp_path / "0.png"), np.full((64, 64), level, np.uint8))
        digests.add(fingerprint.setting_digest("backgrounds", tmp_path))
    assert len(digests) == 2


def test_seeds_join_neither_a_single_run_nor_seeds_of_another(cli):
    cli(*TRAIN.split())
    assert "not empty" in cli(*TRAIN.split(), "--seeds", 2, fails=True)
    Path("run").rename("seed-0")
    Path("run").mkdir()
    shutil.move("seed-0", "run/seed-0")
    assert "not empty" in cli(*TRAIN.split(), fails=True)
    assert "other settings" in cli(*TRAIN.split(), "--seeds", 2, "--seed", 5, "--algo", "sac", fails=True)
    cli(*TRAIN.split(), "--seeds", 2)
    shutil.copytree("run/seed-1", "run/seed-0/seed-1")  # as an earlier release allowed
    assert load_policy("run/seed-0").manifest.training["seed"] == 0


def test_a_run_killed_during_its_first_checkpoint_starts_again(cli, monkeypatch):
    write_whole = loop.write_whole

    def killed(*arguments):
        shutil.copytree("run", "as-killed")
        monkeypatch.setattr(loop, "write_whole", write_whole)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "write_whole", killed)
    run = Run(env=PHANTOM, steps=16)
    with pytest.raises(KeyboardInterrupt):
        loop.train(run, Path("run"))
    Path("as-killed/.draft-checkpoint.pt").write_text("as the first release left it")
    loop.train(run, Path("as-killed"))
    assert load_policy("as-killed").manifest.training["steps_done"] == 16
    assert "time/fps" in EventAccumulator("as-killed/tensorboard").Reload().Tags()["scalars"]


def test_a_full_disk_does_not_let_a_changed_policy_into_a_study(cli, monkeypatch):
    command = f"study mine.py:act {BRIEF} --only true".split()
    Path("mine.py").write_text("def act(_): return [0] * 4")
    with monkeypatch.context() as patch:
        patch.setattr("cathgym.agents.study.folder.PARTS", "manifest.json")  # a file, where a folder is needed
        assert "cannot write" in cli(*command, fails=True)
    Path("mine.py").write_text("def act(_): return [1] * 4")
    assert "has changed" in cli(*command, fails=True)


def test_a_released_study_does_not_mix_two_trackers(cli):
    command = f"study push {BRIEF} --only dose".split()
    cli(*command)
    manifest = json.loads(Path("run/manifest.json").read_text())
    released = {name: value for name, value in manifest.items() if name not in ("trackers", "contents", "failed")}
    for is_finished in (True, False):
        Path("run/manifest.json").write_text(json.dumps(released | {"format_version": 1}))
        for part in ("0", "3"):  # on pixels, and on state
            edit(f"run/parts/{part}.json")
        if not is_finished:
            Path("run/parts/1.json").unlink()
        cli(*command)
        assert [Path(f"run/parts/{part}.json").read_text().endswith("\n") for part in "03"] == [is_finished, True]
