from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import stroke
from gymnasium.utils.env_checker import check_env

import cathgym
from cathgym import UserError
from cathgym.agents.evaluation.episodes import play
from cathgym.envs.task import Task
from cathgym.scenarios import Goal, Target, load_scenario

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


def test_the_clot_phase_enters_the_users_patient_from_a_guiding_catheter():
    whole = load_scenario("stroke-7")
    env = make(
        scenario=replace(
            whole,
            targets=(Target(branch="left M2 superior", from_mm=8, to_mm=12),),
            goal=Goal(),
            guidewire=whole.guidewire.placed(1200, 480),
            catheter=whole.catheter.placed(1200, 460),
        ),
        phase="clot",
    )
    env.reset(seed=0)
    assert "aorta" not in env.scenario.tree.spans and 95 < env.task.left_mm < 115
    assert vessel_of(env.scenario, env.engine.nodes_mm[-1]) == "left internal carotid"


def test_the_wire_earns_progress_up_to_the_target_and_loses_none_beyond_it():
    scenario = load_scenario("clot-7")
    route = scenario.tree.route(int(scenario.target_nodes(scenario.targets[1])[-1]))
    places = scenario.tree.nodes_mm[route, :3]
    task = Task(scenario, route[-6], places[[20, 10]])
    before, at, past = (task.judge(places[[wire, 10]], 9.0, 0.0)[1] for wire in (30, -6, -1))
    assert before[0] == pytest.approx(0.02 * 25 / 2, rel=0.1) and at[0] > 0 and past[0] == pytest.approx(0, abs=0.01)
    assert before[2] == 0 > task.judge(places[[-1, 10]], 0.0, 2.0)[1][2]


def test_a_patient_whom_the_users_device_does_not_fit_is_drawn_again():
    env = make(phase="clot", catheter="guide")
    for seed in range(12):
        env.reset(seed=seed)
        assert env.scenario.tree.nodes_mm[env.task.node, 3] > 1.67 / 2


def test_a_run_keeps_its_phase_and_its_devices(cli):
    tiny = "--steps", 64, "--episodes", 0, "--workers", 1
    cli("train", STROKE, "--set", 'phase="clot"', "--set", 'catheter="small"', "--out", "first", *tiny)
    cli("train", STROKE, "--init", "first", "--out", "second", *tiny)
    summary = cathgym.evaluate("second", observation="true", episodes=1, workers=1).summary
    assert summary["scenario"] == "stroke (clot phase)" and summary["settings"]["catheter"] == "small"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"phase": "both"}, "access, clot"), ({"devices": 1}, "the catheter"), ({"scenario": "clot-7"}, "phase='clot'")],
)
def test_a_bad_setting_names_its_fault(settings, cause):
    with pytest.raises(UserError, match=cause):
        make(**settings)
