"""Other people's policies: Stable-Baselines3 models, and plain callables."""

import csv
import json
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FrameStackObservation, NormalizeObservation, RescaleAction
from sb3_contrib import ARS, TQC, RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from cathgym import GoalObservation, UserError, evaluate, load_policy
from cathgym.agents.fingerprint import policy_digest
from cathgym.scenarios import load_scenario, scenario_toml

PHANTOM = "CathTrack-Phantom-v0"
SHORT = replace(load_scenario("phantom"), name="short", max_steps=25)
STATE = {"observation": "true", "engine": "rod"}
FLAGS = ("--scenario", "short.toml", "--observation", "true", "--engine", "rod")
ON_POLICY = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "policy_kwargs": {"activation_fn": torch.nn.Tanh}}
OFF_POLICY = {"learning_starts": 30, "buffer_size": 100, "batch_size": 8}


class Summing(gym.Wrapper):
    """Adds up the simulator's own reward, in double precision, beneath every other wrapper."""

    def reset(self, **options):
        self.total = 0.0
        return super().reset(**options)

    def step(self, action):
        *step, info = super().step(action)
        self.total += step[1]
        return *step, info | {"total": self.total}


def vec_env(wrap=lambda env: env, **settings):
    return DummyVecEnv([lambda: wrap(Summing(gym.make(PHANTOM, scenario="short.toml", **STATE, **settings)))])


def plain_returns(model, seeds):
    """The loop of Stable-Baselines3's own documentation."""
    env, returns = model.get_env(), []
    if statistics := model.get_vec_normalize_env():
        statistics.training = False
    for seed in seeds:
        env.seed(seed)
        observation, state, done = env.reset(), None, np.array([False])
        while not done[0]:
            action, state = model.predict(observation, state, np.array([state is None]), deterministic=True)
            observation, _, done, infos = env.step(action)
        returns.append(infos[0]["total"])
    return returns


@pytest.fixture(autouse=True)
def short_phantom(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.toml").write_text(scenario_toml(SHORT))


def saved(model):
    model.learn(32)
    with torch.no_grad():  # so brief a training leaves actions too small to tell a wrong input from the right one
        for weights in model.policy.parameters():
            weights += 0.2 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
    model.save("model.zip")
    if statistics := model.get_vec_normalize_env():
        statistics.save("statistics.pkl")
    return model


MODELS = {
    "ppo-tanh-normalise-stack": lambda: PPO("MlpPolicy", VecFrameStack(VecNormalize(vec_env()), 4), **ON_POLICY),
    "ppo-tanh-stack-normalise": lambda: PPO("MlpPolicy", VecNormalize(VecFrameStack(vec_env(), 3)), **ON_POLICY),
    "tqc": lambda: TQC("MlpPolicy", vec_env(roadmap=True), **OFF_POLICY),
    "recurrent-ppo": lambda: RecurrentPPO(
        "MlpLstmPolicy", vec_env(), **ON_POLICY | {"policy_kwargs": {"lstm_hidden_size": 16}}
    ),
    "her": lambda: SAC(
        "MultiInputPolicy", VecNormalize(vec_env(GoalObservation)), replay_buffer_class=HerReplayBuffer, **OFF_POLICY
    ),
    "a2c-sde-one-device": lambda: A2C("MlpPolicy", VecNormalize(vec_env(devices=1), norm_obs=False), use_sde=True),
    "td3-gymnasium-stack": lambda: TD3("MlpPolicy", vec_env(lambda env: FrameStackObservation(env, 2)), **OFF_POLICY),
    "ars": lambda: ARS("LinearPolicy", vec_env(), n_delta=2),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_returns_of_a_plain_sb3_loop(name, cli, tmp_path):
    model = saved(MODELS[name]())
    expected = plain_returns(model, range(5, 8))
    assert len(set(expected)) == 3
    statistics = ["--vecnormalize", "statistics.pkl"] if "normalise" in name or name == "her" else []
    cli("evaluate", "model.zip", *statistics, *FLAGS, "--episodes", 3, "--seed", 5, "--out", "out", "--videos", 0)
    with (tmp_path / "out/episodes.csv").open() as file:
        assert [float(row["return"]) for row in csv.DictReader(file)] == expected
    played = evaluate(model, episodes=3, seed=5, scenario="short.toml", **STATE).episodes
    assert [episode.episode_return for episode in played] == expected


def test_a_models_predict_keeps_its_statistics_and_a_bare_network_must_name_them():
    model = MODELS["ppo-tanh-normalise-stack"]()
    assert load_policy(model.predict).policy.statistics is not None
    with pytest.raises(ValueError, match="bare network"):
        load_policy(model.policy)


def test_rescaled_actions_are_scaled_back():
    model = saved(PPO("MlpPolicy", vec_env(lambda env: RescaleAction(env, np.float32(0), np.float32(2))), **ON_POLICY))
    observation = np.linspace(-1, 1, 44, dtype=np.float32)
    wanted = model.predict(observation, deterministic=True)[0] - 1
    assert load_policy("model.zip")(observation, {}) == pytest.approx(wanted, abs=1e-6)


def test_statistics_that_are_left_out_or_belong_elsewhere_are_refused(cli, tmp_path):
    model = saved(MODELS["ppo-tanh-normalise-stack"]())
    (tmp_path / "alone").mkdir()
    model.save("alone/model.zip")
    assert "trained under VecNormalize" in cli("evaluate", "alone/model.zip", fails=True)
    assert "--vecnormalize statistics.pkl" in cli("evaluate", "model.zip", fails=True)
    model.save("silent.zip", exclude=["_last_obs"])
    assert "statistics lie beside it" in cli("evaluate", "silent.zip", fails=True)
    assert load_policy("silent.zip", vecnormalize="none").env_settings == {"roadmap": False, "devices": 2}
    saved(PPO("MlpPolicy", vec_env(), **ON_POLICY))
    assert load_policy("model.zip").env_settings == {"roadmap": False, "devices": 2}
    assert "another model" in cli("evaluate", "model.zip", "--vecnormalize", "statistics.pkl", fails=True)
    assert "would ignore it" in cli("evaluate", "push", "--vecnormalize", "statistics.pkl", fails=True)
    assert "roadmap = False" in cli("evaluate", "model.zip", *FLAGS, "--set", "roadmap=true", fails=True)


def test_a_model_that_cannot_be_used_is_named(cli, tmp_path, monkeypatch):
    PPO("MlpPolicy", vec_env(NormalizeObservation)).save("wrapped.zip")
    assert "other wrappers" in cli("evaluate", "wrapped.zip", fails=True)
    PPO("MlpPolicy", "CartPole-v1").save("pole.zip")
    assert "policy pole.zip: its actions are Discrete(2)" in cli("evaluate", "pole.zip", fails=True)
    assert "did you mean pole.zip?" in cli("evaluate", "pole", fails=True)
    zipfile.ZipFile("empty.zip", "w").close()
    assert "as model.save() writes it" in cli("evaluate", "empty.zip", fails=True)
    MODELS["tqc"]().save("tqc.zip")
    monkeypatch.setitem(sys.modules, "sb3_contrib.tqc.policies", None)
    assert "[contrib]" in cli("evaluate", "tqc.zip", fails=True)
    assert "pickle" in cli("evaluate", "--help")


def test_a_zip_serves_every_command(cli, tmp_path):
    saved(MODELS["ppo-tanh-normalise-stack"]())
    given = ("--vecnormalize", "statistics.pkl", "--scenario", "short.toml", "--episodes", 1)
    assert "model.zip: " in cli("demo", "model.zip", *given, "--observation", "true")
    assert "scenario short" in cli("noise", "fit", "--out", "noise.toml", "--policy", "model.zip", *given)
    study = ("study", "push", "model.zip", "--out", "study", "--only", "true", "--workers", 1, *given)
    assert cli(*study) == cli(*study)
    model = saved(MODELS["ppo-tanh-normalise-stack"]())
    assert "policy model.zip has changed" in cli(*study, fails=True)
    before = policy_digest(load_policy(model))
    plain_returns(model, [0])
    assert policy_digest(load_policy(model)) == before


FAULTS = {
    "def act(observation): return observation[:3]": "returned an action of shape (3,), not (4,)",
    "def act(observation): return [float('nan')] * 4": "returned NaN",
    "def act(observation): return observation[:4], None": "returned a value of type tuple",
    "def act(observation): pass": "returned None",
    "def act(observation):\n    return {}['key']": "raised KeyError: 'key' (mine.py, line 2)",
    "def act(observation): raise SystemExit(0)": "raised SystemExit",
    "def act(observation, info): pass": "raised TypeError",
    "act = 3": "is of type int",
    "import nowhere": "failed to load: ModuleNotFoundError",
}


@pytest.mark.parametrize("code", FAULTS)
def test_a_faulty_policy_gets_one_line_with_its_name_and_the_expected_form(code, cli, tmp_path):
    (tmp_path / "mine.py").write_text(code)
    said = cli("evaluate", "mine.py:act", *FLAGS, "--episodes", 1, fails=True)
    assert f"policy mine.py:act {FAULTS[code]}" in said and "an action of 4 finite numbers" in said


def test_a_workers_failure_is_one_line_and_finished_episodes_are_kept(cli, tmp_path):
    code = "class Act:\n    env_settings = {}\n    def start(self, env, seed): self.seed = seed\n"
    (tmp_path / "mine.py").write_text(
        code + "    def __call__(self, observation, info): return [1 / (self.seed - 28)] * 4"
    )
    command = ("evaluate", "mine.py:Act", *FLAGS, "--episodes", 30, "--out", "out", "--videos", 0)
    said = cli(*command, "--workers", 2, fails=True)
    assert "seed 28, policy mine.py:Act raised ZeroDivisionError" in said and "28 episode(s) finished" in said
    with (tmp_path / "out/episodes.csv").open() as file:
        assert [int(row["seed"]) for row in csv.DictReader(file)] == list(range(28))
    assert not (tmp_path / "out/summary.json").exists()
    (tmp_path / "mine.py").write_text(code + "    def __call__(self, observation, info): return [0] * 4")
    assert json.loads(cli(*command, "--workers", 1, "--json"))["episodes"] == 30


def test_a_policy_that_fails_on_the_testbed_stops_it_and_the_recording_says_why(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def act(observation): return [float('nan')] * 4")
    assert "policy mine.py:act returned NaN" in cli("testbed", "run", "mine.py:act", "--virtual", fails=True)
    (manifest,) = (tmp_path / "runs/virtual").rglob("manifest.json")
    assert "policy mine.py:act returned NaN" in manifest.read_text()


def test_a_script_with_no_main_guard_sends_a_random_lambda_to_workers(tmp_path):
    (tmp_path / "script.py").write_text("""
import sys
import numpy as np
import cathgym

print("started")
def spread(): return 0.5
options = dict(episodes=26, scenario="short.toml", observation="true", engine="rod")
one, two = (cathgym.evaluate(lambda _: np.random.normal(1, spread(), 4), workers=n, **options) for n in (1, 2))
print(one == two, len({episode.episode_return for episode in two.episodes}), {"torch", "cv2"} & set(sys.modules))
""")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=False)
    assert done.stdout == "started\nTrue 26 set()\n", done.stderr


def test_an_object_that_cannot_be_pickled_runs_here_unless_workers_are_asked_for(monkeypatch):
    monkeypatch.setattr("cathgym.agents.parallel.cores", lambda: 2)
    lock = threading.Lock()
    options = {"episodes": 26, "scenario": replace(SHORT, max_steps=1), **STATE}
    np.random.seed(1)
    assert len(evaluate(lambda _: [lock.locked()] * 4, **options).episodes) == 26
    assert np.random.random() == np.random.RandomState(1).random()  # the caller's generator is as it was
    with pytest.raises(UserError, match="cannot be sent to a worker"):
        evaluate(lambda _: [lock.locked()] * 4, workers=2, **options)
