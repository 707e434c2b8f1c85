"""`study`: every policy under every condition, on the same episodes."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from cathgym.agents.evaluation.episodes import (
    EPISODES,
    Episode,
    chunks,
    evaluation_env,
    play_seeds,
    seed_range,
    without_tracking,
    write_rows,
)
from cathgym.agents.evaluation.labels import label_of, plain, scenario_label
from cathgym.agents.fingerprint import policy_digest, setting_digest, settings_digests
from cathgym.agents.parallel import run_tasks
from cathgym.agents.policies import PHANTOM, is_sb3_object, is_zip, load_policy, portable, seed_runs
from cathgym.agents.run_scenario import env_and_settings
from cathgym.agents.study.conditions import BY_NAME, Condition, Results, Sweep, choose_sweeps
from cathgym.agents.study.folder import StudyManifest, earlier_study, outdated_by, part_path, read_part, write_part
from cathgym.agents.study.report import write_report
from cathgym.agents.study.statistics import budget_with_range, tabulate, tracker_costs
from cathgym.errors import UserError
from cathgym.scenarios import Scenario
from cathgym.storage.folders import locked
from cathgym.storage.output import WriteError

Member = tuple[Any, Any]  # one training seed of a policy, and its VecNormalize statistics


@dataclass(frozen=True)
class Study:
    env: str
    scenario: str
    rows: list[dict[str, Any]]  # success and more, for each policy, sweep, level and tracker
    budgets: dict[str, dict[str, str]]  # by policy and kind of error
    tracker_costs: list[dict[str, Any]]  # for each policy and tracker: the success that it loses against true state


@dataclass
class _Part:
    """Up to one task's worth of episodes."""

    condition: Condition
    member: int
    seeds: range
    path: Path
    played: list[Episode]

    @property
    def is_done(self) -> bool:
        return len(self.played) >= len(self.seeds)


def study(
    policies: Any,
    env: str | None = None,
    *,
    out: str | Path,
    trackers: Any = (),
    only: str | Sequence[str] = (),
    episodes: int = 100,
    seed: int = 0,
    vecnormalize: Any = (),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Study:
    """Measure what trackers, tracker noise and image quality cost in success. The same call resumes a stopped study.

    Args:
        policies: a policy as for `load_policy`, a list of them, or a dict of them by name.
        env: an environment's id. By default it and the scenario are the runs' own, or else the phantom.
        out: a folder for `report.html`, `figures/` and `episodes.csv`.
        trackers: a tracker, a list or a dict by name, to put side by side. `bundled` is ours, and the default.
        only: the sweeps to run, by default all. `tracked` is the trackers on clean images.
        episodes, seed: how many to play under each condition, and the first one's seed.
        vecnormalize: the statistics of each Stable-Baselines3 model among the policies, in their order.
        workers, scheduler: as for `evaluate`.
        progress: is called with the number of parts done, and the total.
        settings: of the environment, such as `scenario`, `imaging`, and the bundled tracker's `segmenter`.
    """
    out, seeds = Path(out), seed_range(seed, episodes)
    settings = {name: value for name, value in settings.items() if value is not None}
    if swept := next((name for name in ("observation", "noise") if name in settings), None):
        raise UserError(f"a study sets {swept} itself: evaluate measures one setting")
    if "tracker" in settings and trackers:
        raise UserError("give trackers or tracker, not both")
    given_trackers = _by_name(settings.pop("tracker", trackers))
    sweeps = choose_sweeps([only] if isinstance(only, str) else only, bool(given_trackers))
    runs = _with_statistics(_by_name(policies), vecnormalize)
    with locked(out):
        earlier = earlier_study(out)
        if earlier and earlier.env == (env or PHANTOM) and "scenario" not in earlier.settings:
            env_id = earlier.env  # a version 1 study took no defaults from its runs, and must resume as it began
        else:
            env_id, settings = env_and_settings([run for group in runs.values() for run, _ in group], env, settings)

        # Playing changes an object, and so its digest. Copies leave the user's as they were, for the next call.
        settings = {"engine": "rod"} | {name: _copy_of(value) for name, value in settings.items()}
        trackers = {name: _copy_of(tracker) for name, tracker in given_trackers.items()} or {"bundled": "bundled"}
        runs = {name: [_prepared(*member, env_id) for member in group] for name, group in runs.items()}
        digests = {
            name: [policy_digest(load_policy(run, env_id, vecnormalize=extra)) for run, extra in group]
            for name, group in runs.items()
        }
        scenario = _refuse_mismatches(runs, trackers, sweeps, env_id, settings)
        manifest = StudyManifest(
            env=env_id,
            settings=plain(settings),
            episodes=episodes,
            seed=seed,
            sweeps=[sweep.name for sweep in sweeps],
            policies=digests,
            trackers={
                name: "bundled" if _is_bundled(each) else setting_digest("tracker", each)
                for name, each in trackers.items()
            },
            contents=settings_digests(settings, any(sweep.on_pixels for sweep in sweeps)),
        )
        parts = list(_parts(runs, list(trackers), sweeps, seeds, out))
        if earlier:
            _resume(parts, manifest, earlier, out)
        manifest.write(out)

        left, tasks = [part for part in parts if not part.is_done], []
        for part in left:
            policy, statistics = runs[part.condition.policy][part.member]
            swept_settings = _settings_under(part.condition, trackers, settings)
            tasks.append((policy, env_id, swept_settings, part.seeds[len(part.played) :], statistics))
        try:
            for done, (index, played) in enumerate(run_tasks(play_seeds, tasks, workers, scheduler), 1):
                left[index].played += played
                write_part(left[index].path, left[index].played)
                if progress:
                    progress(len(parts) - len(left) + done, len(parts))
        except WriteError:
            raise  # no code is to be corrected
        except UserError as error:
            manifest.model_copy(update={"failed": True}).write(out)
            write_rows(out / EPISODES, _rows(_results(parts, sweeps), env_id))
            raise UserError(f"{error}. Finished episodes are kept in {out}, and the same command resumes") from error

        results = _results(parts, sweeps)
        write_rows(out / EPISODES, _rows(results, env_id))
        rows = tabulate(results)
        write_report(manifest, scenario, rows, out)
    return Study(env_id, scenario, rows, {name: budget_with_range(rows, name) for name in runs}, tracker_costs(rows))


def _resume(parts: list[_Part], manifest: StudyManifest, earlier: StudyManifest, out: Path) -> None:
    """Reads what has been played, and drops what must be played again."""
    is_outdated = outdated_by(manifest, earlier, out)
    for part in parts:
        part.played = read_part(part.path)
    # Version 1 does not say which tracker it used. Ours has changed since, and the two must not share a comparison.
    would_mix = earlier.format_version == 1 and not all(part.is_done for part in parts if part.condition.tracker)
    for part in parts:
        if is_outdated(part.condition) or (would_mix and part.condition.tracker):
            part.path.unlink(missing_ok=True)
            part.played = []


def _by_name(given: Any) -> dict[str, Any]:
    """Different objects that are called the same get a number."""
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    named: dict[str, Any] = {}
    for value in given if isinstance(given, list | tuple) else [given]:
        name, number = label_of(value), 1
        while name in named and not isinstance(value, str | Path):
            number += 1
            name = f"{label_of(value)} ({number})"
        named[name] = value
    return named


def _with_statistics(policies: dict[str, Any], vecnormalize: Any) -> dict[str, list[Member]]:
    if not policies:
        raise UserError("a study needs one or more policies")
    given = (
        list(vecnormalize) if isinstance(vecnormalize, list | tuple) else [vecnormalize] * (vecnormalize is not None)
    )
    models = [name for name, policy in policies.items() if is_zip(policy) or is_sb3_object(policy)]
    if len(policies) == 1:  # it may be code that gives a model; if not, loading it says so
        models = list(policies)
    if given and len(given) != len(models):
        raise UserError(
            f"give --vecnormalize once for each of the {len(models)} Stable-Baselines3 model(s), in their order, "
            "with none for a model that has no statistics"
        )
    statistics = dict(zip(models, given, strict=False))
    return {name: [(run, statistics.get(name)) for run in seed_runs(policy)] for name, policy in policies.items()}


def _copy_of(value: Any) -> Any:
    if isinstance(value, str | Path | type | Scenario):
        return value
    try:
        return pickle.loads(cloudpickle.dumps(value))
    except Exception:  # whatever the user's object raises: it can still serve this process as it is
        return value


def _prepared(policy: Any, vecnormalize: Any, env_id: str) -> Member:
    source, statistics = portable(policy, load_policy(policy, env_id, vecnormalize=vecnormalize), vecnormalize)
    return _copy_of(source), statistics


def _is_bundled(tracker: Any) -> bool:
    return isinstance(tracker, str) and tracker == "bundled"


def _settings_under(condition: Condition, trackers: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    swept = BY_NAME[condition.sweep].settings(condition.level)
    if not condition.tracker:
        return without_tracking(settings) | swept
    tracker = trackers[condition.tracker]
    is_beside_ours = not _is_bundled(tracker) and any(map(_is_bundled, trackers.values()))
    # With none of ours to take the segmenter, it goes to the user's tracker, which refuses it.
    return (without_tracking(settings) if is_beside_ours else settings) | swept | {"tracker": tracker}


def _refuse_mismatches(
    runs: dict[str, list[Member]], trackers: dict[str, Any], sweeps: list[Sweep], env_id: str, settings: dict[str, Any]
) -> str:
    """Loads every policy and tracker before any work. Returns the scenario's name."""
    for run, statistics in (member for group in runs.values() for member in group):
        policy = load_policy(_copy_of(run), env_id, vecnormalize=statistics)
        with closing(evaluation_env(policy, env_id, without_tracking(settings) | {"observation": "true"})) as env:
            env.reset(seed=0)
            policy.start(env, 0)
            scenario = scenario_label(env)
    for tracker in trackers if any(sweep.on_pixels for sweep in sweeps) else ():
        evaluation_env(
            policy, env_id, _settings_under(Condition("", "tracked", "", tracker), trackers, settings)
        ).close()
    return scenario


def _parts(
    runs: dict[str, list[Member]], trackers: list[str], sweeps: list[Sweep], seeds: range, out: Path
) -> Iterator[_Part]:
    """Their order numbers the files, so it belongs to the stored format."""
    order = (
        (Condition(policy, sweep.name, level, tracker), member, chunk)
        for policy, group in runs.items()
        for sweep in sweeps[::-1]  # the slow ones first, so that no core waits at the end
        for level in sweep.levels
        for tracker in (trackers if sweep.on_pixels else [""])
        for member in range(len(group))
        for chunk in chunks(seeds)
    )
    for number, (condition, member, chunk) in enumerate(order):
        yield _Part(condition, member, chunk, part_path(out, number), [])


def _results(parts: list[_Part], sweeps: list[Sweep]) -> Results:
    policies = list(dict.fromkeys(part.condition.policy for part in parts))
    names = [sweep.name for sweep in sweeps]
    results: Results = {}
    for part in sorted(parts, key=lambda p: (policies.index(p.condition.policy), names.index(p.condition.sweep))):
        members = results.setdefault(part.condition, [])
        if part.member == len(members):
            members.append([])
        members[part.member] += part.played
    return results


def _rows(results: Results, env_id: str) -> Iterator[dict[str, Any]]:
    for (policy, sweep, level, tracker), members in results.items():
        for member, played in enumerate(members):
            for episode in played:
                fields = asdict(episode)
                fields |= {"return": fields.pop("episode_return"), "steps": episode.steps, "tracker": tracker}
                fields["target"] = episode.branch  # as `evaluate` calls it
                row = {"policy": policy, "sweep": sweep, "level": level, "run": member} | fields | {"env": env_id}
                yield {name: round(cell, 4) if isinstance(cell, float) else cell for name, cell in row.items()}
