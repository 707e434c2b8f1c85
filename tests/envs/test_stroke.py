import gymnasium as gym
import numpy as np
import pytest
import stroke
from gymnasium.utils.env_checker import check_env

import cathgym
from cathgym import UserError
from cathgym.agents.evaluation.episodes import play
from cathgym.scenarios import load_scenario

STROKE = "CathTrack-Stroke-v0"
phases = pytest.mark.parametrize("phase", ["access", "clot"])


def make(**settings):
    return gym.make(STROKE, observation="true", **settings).unwrapped


def vessel_of(scenario, point):
    tree = scenario.tree
    depths = tree.nodes_mm[:, 3] - np.linalg.norm(tree.nodes_mm[:, :3] - point, axis=1)
    return tree.branches[tree.branch_of[depths.argmax()]].name


@phases
def test_it_is_a_sound_environment(phase):
    check_env(make(phase=phase), skip_render_check=True)


@pytest.mark.parametrize(
    ("phase", "widths", "start", "targets"),
    [("access", (0.89, 1.67), "aorta", ("internal",)), ("clot", (0.36, 0.75), "internal carotid", ("middle", "M2"))],
)
def test_each_episode_is_a_new_patient_and_the_two_sets_stay_apart(phase, widths, start, targets):
    for parity, anatomies in enumerate(("train", "test")):
        env, numbers = make(phase=phase, anatomies=anatomies), set()
        for seed in range(12):
            env.reset(seed=seed)
            numbers.add(int(env.scenario.name.split()[1][:-1]))
            assert start in vessel_of(env.scenario, env.engine.nodes_mm[-1]) and env.task.branch.split()[1] in targets
            assert tuple(device.diameter_mm for device in env.scenario.devices) == widths
        assert len(numbers) == 12 and {number % 2 for number in numbers} == {parity}


@pytest.mark.parametrize(("phase", "within_mm"), [("access", 5), ("clot", 3)])
def test_the_catheter_must_arrive_and_the_wire_does_not_count(phase, within_mm):
    env, policy, infos = make(phase=phase, shape_points=2), cathgym.load_policy("scripted"), []
    for seed in range(5):
        if play(env, policy, seed, infos.append).success:
            break
        infos.clear()
    gaps = np.linalg.norm(
        [info["shape_mm"][:, 0] - env.scenario.tree.nodes_mm[env.task.node, :3] for info in infos], axis=2
    )
    assert [info["is_success"] for info in infos] == [False] * (len(infos) - 1) + [True]
    assert gaps[-1, 1] <= within_mm and gaps[:-1, 0].min() <= within_mm


def test_a_searched_way_replays_in_the_environment(capsys):
    stroke.reach("clot", 3)
    assert "3 of 3" in capsys.readouterr().out


def test_scripted_delivers_where_pushing_does_not_and_force_is_reported():
    options = {"phase": "clot", "observation": "true", "episodes": 8, "workers": 1}
    scripted, push = (cathgym.evaluate(policy, STROKE, **options) for policy in ("scripted", "push"))
    assert scripted.summary["success_rate"] >= 0.5 > push.summary["success_rate"]
    safe = [episode.success and episode.tip_force_n < 1.5 for episode in scripted.episodes]
    assert scripted.summary["safe_success_rate"] == scripted.summary["overall"]["safe_success"]["mean"] == np.mean(safe)


def test_catheter_only_never_leads_with_the_wire():
    env, policy = make(), cathgym.load_policy("catheter-only")
    observation, info = env.reset(seed=0)
    policy.start(env, 0)
    sheathed = []
    for _ in range(60):
        observation, _, _, _, info = env.step(policy(observation, info))
        sheathed.append(info["sheathed"])
    assert all(sheathed[5:])


def test_a_phase_poses_the_users_own_anatomy():
    own, posed = load_scenario("arch-1"), make(scenario="arch-1", catheter="vertebral").scenario
    assert posed.targets == own.targets and posed.catheter.start_mm == own.catheter.start_mm
    assert posed.goal.device == "catheter" and posed.view.field_mm == 200 and posed.catheter.shaped_mm > 15
    assert make(scenario="stroke-7", phase="clot").scenario.name == load_scenario("clot-7").name


@pytest.mark.parametrize(("settings", "cause"), [({"phase": "both"}, "access, clot"), ({"devices": 1}, "the catheter")])
def test_a_bad_setting_names_its_fault(settings, cause):
    with pytest.raises(UserError, match=cause):
        make(**settings)
