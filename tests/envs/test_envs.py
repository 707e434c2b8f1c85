import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common import env_checker, env_util

import cathgym
from cathgym.agents.evaluation.episodes import play_seeds
from cathgym.agents.evaluation.statistics import summarise

PHANTOM, ARCH = "CathTrack-Phantom-v0", "CathTrack-Arch-v0"
MODES = ("tracked", "true", "noisy", "frames")
ACTIONS = np.random.default_rng(0).uniform([0, -1, 0, -1], 1, (12, 4)).astype(np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")


def rollout(env, seed, actions=ACTIONS):
    steps = [env.reset(seed=seed), *((step[0], step[4]) for step in map(env.step, actions))]
    return np.array([step[0] for step in steps]), [step[1] for step in steps]


@pytest.mark.parametrize("observation", MODES)
@pytest.mark.parametrize("env_id", [PHANTOM, ARCH])
def test_passes_both_checkers(env_id, observation):
    env = gym.make(env_id, observation=observation, imaging="camera" if env_id == ARCH else "fluoro")
    check_env(env if observation == "tracked" else env.unwrapped)
    env_checker.check_env(env)
    assert env.observation_space.contains(env.reset(seed=1)[0])


@pytest.mark.parametrize("env_id", [PHANTOM, ARCH])
def test_one_seed_is_one_episode_in_every_mode(env_id):
    envs = [gym.make(env_id, observation=mode, randomise=True) for mode in MODES]
    runs = [rollout(env, 7) for env in envs]
    for env, (observations, infos) in zip(envs, runs, strict=True):
        assert all(info.keys() == infos[0].keys() for info in infos)
        assert np.array_equal([i["true_points_mm"] for i in infos], [i["true_points_mm"] for i in runs[0][1]])
        assert not np.array_equal(rollout(env, 8)[0], observations)
        assert np.array_equal(rollout(env, 7)[0], observations)
    assert np.median(np.abs(runs[0][0] - runs[1][0])) < 0.02


def test_tracked_is_the_wrapper_on_frames():
    wrapped = cathgym.TrackedObservation(gym.make(PHANTOM, observation="frames"))
    assert np.array_equal(rollout(wrapped, 2)[0], rollout(gym.make(PHANTOM), 2)[0])


def test_blank_frames_leave_nothing_found_and_no_nan():
    frames = gym.make(PHANTOM, observation="frames")
    env = cathgym.TrackedObservation(gym.wrappers.TransformObservation(frames, np.zeros_like, frames.observation_space))
    observations, infos = rollout(env, 0)
    assert not np.any([info["found"] for info in infos]) and np.isfinite(observations).all()
    assert np.abs(infos[-1]["points_mm"] - (50, 102)).max() < 1
    assert observations[-1][env.layout["age"]] == pytest.approx([1.6, 1.6])


@pytest.mark.parametrize("observation", ["tracked", "true", "noisy"])
def test_a_sheathed_wire_is_reported_at_the_catheter(observation):
    info = rollout(gym.make(PHANTOM, observation=observation), 1, np.tile([0, 0, 1, 0], (9, 1)))[1][-1]
    assert info["sheathed"] and info["found"].tolist() == [False, True]
    assert np.array_equal(*info["points_mm"]) and not np.array_equal(*info["true_points_mm"])


@pytest.mark.parametrize("observation", ["tracked", "true", "noisy"])
def test_one_device_is_a_lone_guidewire(observation):
    confusing = {"noise": {"swaps": 0.5, "dropout": 0.3, "taken_for_sheathed": 1}} if observation == "noisy" else {}
    env = gym.make(PHANTOM, observation=observation, devices=1, **confusing)
    observations, infos = rollout(env, 0, ACTIONS[:, :2])
    seen, true, found = (np.array([info[key] for info in infos]) for key in ("points_mm", "true_points_mm", "found"))
    errors = np.linalg.norm(seen - true, axis=3)[:, 0, 0]
    assert env.action_space.shape == (2,) and observations.shape[1] == 38
    assert not found[:, 1].any() and env.unwrapped.engine.inserted_mm[1] == 8
    assert found[:, 0].sum() >= 5 and np.quantile(errors[found[:, 0]], 0.9) < 2
    lost = np.flatnonzero(~found[1:, 0])
    assert np.array_equal(seen[lost + 1], seen[lost]) and bool(len(lost)) == bool(confusing)


@pytest.mark.parametrize("observation", ["true", "noisy"])
def test_a_device_out_of_view_is_not_found(observation):
    env = gym.make(ARCH, observation=observation)
    catheter_out, wire_out = ([-wire, 0, -1, 0] for wire in (0, 1))
    infos = rollout(env, 0, np.array([catheter_out] * 14 + [wire_out] * 18))[1]
    assert [infos[step]["found"].tolist() for step in (0, 14, 32)] == [[True, True], [True, False], [False, False]]
    assert infos[-1]["true_points_mm"][:, 0, 1].min() > 110 and infos[-1]["points_mm"][:, 0, 1].max() < 105


def test_info_gives_the_devices_shape_on_request():
    envs = gym.make_vec(ARCH, 2, observation="true", shape_points=200)
    envs.reset(seed=0)
    info = envs.step(ACTIONS[:2])[4]
    assert info["shape_mm"].shape == (2, 2, 200, 3)
    shape, scenario = info["shape_mm"][0], envs.get_attr("scenario")[0]
    assert scenario.project(shape[:, 0])[:, :2] == pytest.approx(info["true_points_mm"][0, :, 0])
    assert shape[:, -1] == pytest.approx(np.tile(scenario.tree.entry_mm, (2, 1)))
    assert np.linalg.norm(np.diff(shape, axis=1), axis=2).sum(axis=1) == pytest.approx(info["inserted_mm"][0], rel=0.01)


def test_the_observation_holds_what_its_layout_says():
    env = gym.make(ARCH, observation="true", roadmap=True)
    observations, infos = rollout(env, 0)
    part = {name: observations[-1][span] for name, span in env.unwrapped.layout.items()}
    now, last = infos[-1]["points_mm"], infos[-2]["points_mm"]
    points, earlier = part["points"].reshape(2, 3, 2), part["last_points"].reshape(2, 3, 2)
    assert 100 * points[:, :1] + 4 * points[:, 1:] == pytest.approx(now[:, 1:], abs=1e-3)
    assert now[:, 0] + 5 * earlier[:, 0] == pytest.approx(last[:, 0], abs=1e-3)
    assert np.linalg.norm(np.diff(now, axis=1), axis=2) == pytest.approx(2, abs=0.1)
    assert 100 * part["target"] == pytest.approx(infos[-1]["target_mm"], abs=1e-3)
    assert part["actions"] == pytest.approx(ACTIONS[:-4:-1].ravel())
    ahead, route = now[0, 0] + 25 * part["roadmap"].reshape(-1, 2), env.unwrapped.task.route_mm()
    assert np.linalg.norm(ahead[:, None] - route, axis=2).min(axis=1).max() < 3


def test_reward_is_the_sum_of_its_terms_and_episodes_are_truncated():
    env = gym.make(PHANTOM, observation="true", engine="rod")
    env.reset(seed=0)
    steps = [env.step(np.array([i < 5, 0, 0, 0], np.float32)) for i in range(200)]
    assert [step[3] for step in steps] == [False] * 199 + [True] and steps[0][4]["reward_progress"] > 0.05
    assert all(s[1] == pytest.approx(sum(v for k, v in s[4].items() if k.startswith("reward_"))) for s in steps)


@pytest.mark.parametrize("env_id", [PHANTOM, ARCH])
def test_the_task_needs_steering(env_id):
    def summary(policy, episodes):
        return summarise(play_seeds(policy, env_id, {"observation": "true", "engine": "rod"}, range(episodes)))

    assert max(summary("push", 30)["success_rate"], summary("random", 20)["success_rate"]) <= 0.25
    reached = summary("scripted", 40)["by_branch"]
    assert len(reached) >= 5 and min(reached.values()) > 0


def test_render_shows_tips_and_target():
    for observation in ("tracked", "true"):
        env = gym.make(PHANTOM, observation=observation, render_mode="rgb_array_list")
        rollout(env, 0, ACTIONS[:2])
        images = env.render()
        assert len(images) == 3 and images[0].shape == (512, 512, 3)
        assert all(
            (images[-1] == colour).all(axis=2).any() for colour in ((255, 176, 0), (0, 160, 255), (255, 64, 160))
        )


def test_frame_size_and_scale():
    assert gym.make(PHANTOM, observation="frames", frame_size=[240, 320]).observation_space.shape == (
        240,
        320,
        1,
    )
    assert gym.make(PHANTOM, observation="frames", mm_per_px=0.25).observation_space.shape == (800, 800, 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"obsrvation": "true"}, "obsrvation"),
        ({"observation": "truth"}, "truth"),
        ({"imaging": "mri"}, "mri"),
        ({"engine": "sofa"}, "sofa"),
        ({"scenario": "arch", "engine": "pymunk"}, "flat"),
        ({"scenario": "none.toml"}, "none.toml"),
        ({"randomise": {"gian": 2}}, "gian"),
        ({"noise": "fitted"}, "noisy"),
        ({"observation": "true", "segmenter": "nowhere"}, "segmenter= applies only"),
        ({"observation": "frames", "tracker": "mine.py:Tracker"}, "tracker= applies only"),
        ({"observation": "noisy", "expect": "both"}, "expect= applies only"),
        ({"engine": 3}, "no reset method"),
        ({"shape_points": 1}, "shape_points"),
        ({"devices": 3}, "devices"),
        ({"frame_size": 100, "mm_per_px": 0.4}, "does not hold"),
        ({"frame_size": 100_000}, "limit"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        gym.make(PHANTOM, **settings)


def test_a_nan_action_is_refused():
    env = gym.make(PHANTOM, observation="true")
    env.reset()
    with pytest.raises(ValueError, match="finite"):
        env.step(np.full(4, np.nan))


def test_spawned_workers_see_the_same_episodes():
    envs = gym.make_vec(f"cathgym:{PHANTOM}", 2, "async", {"context": "spawn"})
    observations = envs.reset(seed=4)[0]
    envs.close()
    assert np.array_equal(observations[1], gym.make(PHANTOM).reset(seed=5)[0])


def test_stable_baselines_learns_from_pixels():
    model = PPO("MlpPolicy", env_util.make_vec_env(PHANTOM, 2), n_steps=32).learn(64)
    assert model.num_timesteps == 64 and np.isfinite(model.rollout_buffer.observations).all()


@pytest.mark.parametrize("observation", ["true", "tracked"])
def test_a_lead_limit_cuts_the_action_that_is_observed(observation):
    env = gym.make(PHANTOM, observation=observation, engine="rod", lead_mm=30)
    seen = rollout(env, 0, np.array([[1, 0, -1, 0]] * 5 + [[1, 0, 0.5, 0]]))[0]
    assert env.unwrapped.engine.inserted_mm @ (1, -1) == pytest.approx(30)
    assert seen[-1][env.get_wrapper_attr("layout")["actions"]][:4] == pytest.approx([0.5, 0, 0.5, 0], abs=1e-5)
