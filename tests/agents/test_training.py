import json
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from safetensors.torch import load_file
from stable_baselines3 import PPO, SAC
from torch.nn import ReLU

from cathgym import evaluate
from cathgym.agents.evaluation.episodes import play_seeds
from cathgym.agents.evaluation.statistics import summarise, wilson
from cathgym.agents.features import RouteFeatures
from cathgym.agents.policies import BUNDLED, Interface, load_policy
from cathgym.agents.training import loop as training
from cathgym.agents.training.config import Run
from cathgym.agents.training.vec_env import ShardedVecEnv
from cathgym.scenarios import load_scenario, scenario_toml

PHANTOM, ARCH, STROKE = "CathTrack-Phantom-v0", "CathTrack-Arch-v0", "CathTrack-Stroke-v0"


@pytest.mark.parametrize("imaging", ["fluoro", "camera"])
@pytest.mark.parametrize("env_id", [PHANTOM, ARCH])
def test_the_bundled_policies_navigate_from_pixels(env_id, imaging):
    summary = summarise(play_seeds("bundled", env_id, {"imaging": imaging}, range(50_000, 50_010)))
    assert summary["success_rate"] >= 0.9 and summary["wire_error_mm"] < 0.6


@pytest.mark.parametrize("phase", ["access", "clot"])
def test_bundled_picks_the_policy_of_the_phase_and_delivers_the_catheter(phase):
    policy = load_policy("bundled", STROKE)
    episodes = play_seeds(policy, STROKE, {"phase": phase, "observation": "noisy"}, range(50_000, 50_012))
    assert policy.folder == BUNDLED / phase and summarise(episodes)["success_rate"] >= 0.65


def test_route_features_are_the_same_wherever_the_patient_lies_and_forget_at_a_reset():
    env = gym.make(STROKE, observation="true", roadmap=True)
    layout = Interface.of(env).layout
    seen = np.array([env.reset(seed=0)[0], *(env.step(np.float32([1, 0.5, 0.6, 0]))[0] for _ in range(9))], float)
    moved = seen.copy()
    for name in ("points", "last_points", "target", "to_target", "roadmap"):
        vectors = moved[:, slice(*layout[name])]
        vectors[:] = (vectors.reshape(-1, 2) @ [[0.6, 0.8], [-0.8, 0.6]]).reshape(vectors.shape)
    moved[:, [0, 6, layout["target"][0]]] += 1.5
    features = RouteFeatures(layout, 2)
    rows = np.array([features(np.array(pair)) for pair in zip(seen, moved, strict=True)])
    assert rows[:, 0] == pytest.approx(rows[:, 1], abs=1e-4)
    features.forget(np.array([0]))
    again = features(np.array([seen[0], seen[0]]))
    assert again[0] == pytest.approx(rows[0, 0]) and again[1] != pytest.approx(rows[0, 0])


@pytest.mark.parametrize(("name", "algorithm"), [("ppo", PPO), ("sac", SAC)])
def test_a_trained_policy_acts_as_it_does_in_stable_baselines(cli, tmp_path, name, algorithm):
    cli("train", PHANTOM, "--out", "run", "--algo", name, "--steps", 1100, "--episodes", 1, "--workers", 1)
    assert json.loads((tmp_path / "run/evaluation.json").read_text())["observation"] == "tracked"
    assert (tmp_path / "run/learning_curve.png").is_file() and any((tmp_path / "run/tensorboard").iterdir())
    env = gym.make(PHANTOM, observation="true")
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [128, 128], "activation_fn": ReLU})
    model.policy.load_state_dict(load_file("run/weights.safetensors"))
    observation = env.reset(seed=0)[0]
    assert load_policy("run")(observation, {}) == pytest.approx(
        model.predict(observation, deterministic=True)[0], abs=1e-5
    )
    assert "not empty" in cli("train", PHANTOM, "--out", "run", "--steps", 9, fails=True)


def test_a_stopped_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_EVERY_S", 0)
    run, steps = Run(env=PHANTOM, steps=4096), []

    def stop(done):
        if done > 2500:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.train(run, tmp_path, report=stop)
    training.train(run, tmp_path, report=steps.append)
    assert (steps[0], steps[-1]) == (2056, 4096)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors", ".csv", ""}


def test_training_on_pixels_goes_on_from_a_policy(cli, tmp_path):
    cli(
        "train",
        PHANTOM,
        "--out",
        "run",
        "--init",
        "bundled",
        "--observation",
        "tracked",
        "--steps",
        64,
        "--episodes",
        0,
        "--workers",
        1,
    )
    assert evaluate("run", episodes=10, observation="true", engine="rod").summary["success_rate"] >= 0.9


def test_worker_processes_step_as_one_process_does():
    results = []
    for workers in (1, 2):
        env = ShardedVecEnv(PHANTOM, {"observation": "true", "engine": "rod"}, [1, 2, 3], workers)
        env.reset()
        steps = [env.step(np.ones((3, 4))) for _ in range(201)]
        env.close()
        results.append([np.array([step[part] for step in steps]) for part in range(3)])
    assert all(map(np.array_equal, *results)) and results[0][2].any(axis=0).all()


def test_evaluate_prints_json_and_applies_the_manifests_roadmap(cli):
    summary = json.loads(cli("evaluate", "bundled", "--env", ARCH, "--observation", "true", "--episodes", 5, "--json"))
    assert (summary["episodes"], summary["observation"], summary["engine"], summary["imaging"]) == (
        5,
        "true",
        "rod",
        "fluoro",
    )
    assert summary["ci_low"] < summary["success_rate"] <= summary["ci_high"]


def test_a_policy_refuses_an_env_that_it_was_not_trained_for(cli):
    assert "roadmap" in cli(
        "evaluate", "bundled", "--set", "roadmap=true", "--observation", "true", "--episodes", 1, fails=True
    )


def test_wilson_interval():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_demo_writes_a_film(cli, tmp_path):
    assert "tip error" in cli("demo", "--out", "film", "--episodes", 1)
    assert all((tmp_path / "film" / name).stat().st_size > 50_000 for name in ("demo.mp4", "demo.gif"))


def test_ppo_learns_a_small_task(tmp_path):
    """One near target, which needs the wire turned and pushed. An untrained policy stays where it is."""
    phantom = load_scenario("phantom")
    near = min(phantom.targets, key=lambda target: phantom.tree.depth_mm[phantom.target_nodes(target)].max())
    (tmp_path / "near.toml").write_text(scenario_toml(replace(phantom, targets=(near,), max_steps=80)))
    settings = {"scenario": str(tmp_path / "near.toml"), "observation": "true", "randomise": False}

    def success_after(steps):
        training.train(Run(env=PHANTOM, steps=steps, settings=settings), tmp_path / str(steps))
        return evaluate(tmp_path / str(steps), episodes=25, observation="true", engine="rod").summary["success_rate"]

    assert success_after(16) == 0
    assert success_after(30_000) >= 0.8


def test_a_run_is_played_on_its_own_scenario_wherever_it_goes(cli, tmp_path, monkeypatch):
    patient = tmp_path / "patient.toml"
    patient.write_text(scenario_toml(replace(load_scenario("arch-3"), name="patient", max_steps=4)))
    train = [
        "train",
        ARCH,
        "--out",
        "run",
        "--scenario",
        "patient.toml",
        "--steps",
        16,
        "--episodes",
        0,
        "--workers",
        1,
    ]
    cli(*train)
    patient.write_text(patient.read_text().replace('"patient"', '"edited"'))
    assert "scenario has changed" in cli(*train, fails=True)
    (tmp_path / "away").mkdir()
    (tmp_path / "run").rename(tmp_path / "away/moved")
    monkeypatch.chdir(tmp_path / "away")
    quick = ["--episodes", 1, "--observation", "true"]
    summary = json.loads(cli("evaluate", "moved", *quick, "--json"))
    assert (summary["env"], summary["scenario"]) == (ARCH, "patient")
    assert f"in {ARCH}, scenario patient" in cli("demo", "moved", *quick)
    assert "scenario patient" in cli("study", "moved", "push", "--out", "s", "--episodes", 1, "--only", "true")
    assert "scenario arch 5" in cli("evaluate", "moved", "--scenario", "arch-5", *quick)


def test_a_released_runs_scenario_is_found_above_it_and_its_manifest_runs_no_code(cli, tmp_path):
    run = shutil.copytree(BUNDLED / "phantom", tmp_path / "project/runs/old")
    manifest = json.loads((run / "manifest.json").read_text())
    (tmp_path / "trap.py").write_text("open('ran', 'w')")
    manifest["training"]["settings"] = {"scenario": "mine.toml", "tracker": "trap.py:T", "segmenter": "trap.py:S"}
    (run / "manifest.json").write_text(json.dumps(manifest))
    assert "mine.toml, which cannot be found" in cli("evaluate", run, fails=True)
    mine = replace(load_scenario("phantom"), name="mine", max_steps=2)
    (tmp_path / "project/mine.toml").write_text(scenario_toml(mine))
    assert "scenario mine, tracker bundled" in cli("evaluate", run, "--episodes", 1)
    assert not (tmp_path / "ran").exists()


def test_a_tracker_serves_the_evaluation_of_a_run_on_state_and_is_checked_first(cli, tmp_path):
    (tmp_path / "mine.py").write_text("from cathgym.trackers import Tracker")
    train = ("train", PHANTOM, "--out", "run", "--steps", 16, "--episodes", 1, "--workers", 1, "--tracker")
    assert "tracker mine.py:Nothing failed to load" in cli(*train, "mine.py:Nothing", fails=True)
    assert not (tmp_path / "run").exists()
    assert "tracker mine.py:Tracker" in cli(*train, "mine.py:Tracker")
