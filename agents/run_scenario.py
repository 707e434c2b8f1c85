"""The scenario that a run was trained on: kept in its folder, and the default wherever the run is played."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from cathgym.agents.policies import COPIES, PHANTOM, StoredPolicy, load_policy
from cathgym.errors import UserError
from cathgym.scenarios.cohort import expanded, is_built_in
from cathgym.storage.output import write_whole

TASK_SETTINGS = ("phase", "guidewire", "catheter", "motion")  # like the scenario, they say what a run was trained for


def keep_scenario(scenario: Any, run: Path) -> list[str]:
    """Copies the files into the run, so that it can be moved and they can be edited. Returns what to load."""
    kept = []
    for number, member in enumerate(expanded(scenario)):
        if is_built_in(member):
            kept.append(str(member))
        else:
            file = Path(str(member))
            copy = run / COPIES / str(number) / file.name
            write_whole(copy, file.read_bytes())
            kept.append(copy.relative_to(run).as_posix())
    return kept


def env_and_settings(policies: Sequence[Any], env_id: str | None, settings: dict[str, Any]) -> tuple[str, dict]:
    """What the user left open is filled in from the runs among `policies`.

    Nothing else is taken from a manifest: its tracker or segmenter may name code.
    """
    runs = [run for policy in policies if (run := _as_run(policy))]
    trained_in = {run: _env_of(run) for run in runs}
    if env_id is None and len(set(trained_in.values())) > 1:
        raise UserError(f"the runs were trained in {' and '.join(sorted(set(trained_in.values())))}: give --env")
    env_id = env_id or next(iter(trained_in.values()), PHANTOM)
    settings = with_task_of(runs, env_id, settings)
    if "scenario" in settings:
        return env_id, settings
    scenarios = [run.scenarios() for run in runs if trained_in[run] == str(env_id).removeprefix("cathgym:")]
    if any(_contents(other) != _contents(scenarios[0]) for other in scenarios[1:]):
        raise UserError("the runs were trained on different scenarios: give --scenario")
    return env_id, ({"scenario": scenarios[0]} if scenarios and scenarios[0] else {}) | settings


def with_task_of(policies: Sequence[Any], env_id: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings, and the phase, devices and motion of the runs that were trained in this environment."""
    runs = [run for policy in policies if (run := _as_run(policy))]
    stored = [
        run.manifest.training.get("settings") for run in runs if _env_of(run) == str(env_id).removeprefix("cathgym:")
    ]
    tasks = [task if isinstance(task, dict) else {} for task in stored]
    filled = dict(settings)
    for name in [name for name in TASK_SETTINGS if name not in settings and any(name in task for task in tasks)]:
        usual = gym.spec(env_id.removeprefix("cathgym:")).kwargs.get(name) if len(tasks) > 1 else None
        filled[name], *others = (task.get(name, usual) for task in tasks)
        if any(other != filled[name] for other in others):
            raise UserError(f"the runs were trained with different settings of {name}: give one with --set")
    return filled


def _env_of(run: StoredPolicy) -> str:
    return str(run.manifest.training.get("env", PHANTOM)).removeprefix("cathgym:")


def _as_run(policy: Any) -> StoredPolicy | None:
    if isinstance(policy, str | Path) and policy != "bundled" and Path(policy).is_dir():
        policy = load_policy(policy)
    return policy if isinstance(policy, StoredPolicy) else None


def _contents(members: list[str]) -> list[Any]:
    files = expanded(members) if members else []
    return [member if is_built_in(member) else Path(str(member)).read_bytes() for member in files]
