"""Running a study: every policy under every condition, on the same episodes."""

import csv
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Literal

from cathgym.agents.baselines import BASELINES
from cathgym.agents.evaluation.episodes import Episode, chunks, evaluation_env, play_seeds, seed_range
from cathgym.agents.parallel import run_tasks
from cathgym.agents.policies import load_policy, policy_folder, seed_runs
from cathgym.agents.study.conditions import BY_NAME, SWEEPS
from cathgym.errors import UserError
from cathgym.storage.csv import as_text
from cathgym.storage.manifest import MANIFEST, Stored
from cathgym.storage.output import replacing, write_whole
from cathgym.trackers.segmentation.manifest import WEIGHTS

PARTS = "parts"
# By policy, sweep and level: for each of the policy's training seeds, its episodes.
Results = dict[tuple[str, str, Any], list[list[Episode]]]


class StudyManifest(Stored):
    kind: Literal["study"] = "study"
    env: str
    settings: dict[str, Any]
    episodes: int
    seed: int
    sweeps: list[str]
    policies: dict[str, list[str]]  # a digest of each training seed's weights


def _digest(run: str, env_id: str) -> str:
    return (
        run
        if run in BASELINES
        else hashlib.sha256((policy_folder(run, env_id) / WEIGHTS).read_bytes()).hexdigest()[:16]
    )


def run_study(
    policies: Sequence[str],
    env_id: str,
    out: Path,
    settings: dict[str, Any],
    episodes: int = 100,
    seed: int = 0,
    only: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    report: Callable[[int, int], None] | None = None,
) -> tuple[StudyManifest, Results]:
    """Writes `episodes.csv`. Each finished part is kept, so the same call resumes a stopped study."""
    if unknown := [name for name in only if name not in BY_NAME]:
        raise UserError(f"sweep {unknown[0]!r} is not one of {', '.join(BY_NAME)}")
    wanted = {"true", *only, *(BY_NAME[name].baseline for name in only)} if only else set(BY_NAME)
    sweeps = [sweep for sweep in SWEEPS if sweep.name in wanted]
    settings = {"engine": "rod"} | settings
    runs = {policy: seed_runs(policy) for policy in policies}
    for run in (run for group in runs.values() for run in group):  # refuse a mismatch before any work
        policy = load_policy(run, env_id)
        with evaluation_env(policy, env_id, settings | {"observation": "true"}) as env:
            env.reset(seed=0)
            policy.start(env, 0)
    manifest = StudyManifest(
        env=env_id,
        settings=settings,
        episodes=episodes,
        seed=seed,
        sweeps=[sweep.name for sweep in sweeps],
        policies={name: [_digest(run, env_id) for run in group] for name, group in runs.items()},
    )
    parts = chunks(seed_range(seed, episodes))
    if out.exists() and any(out.iterdir()) and not ((out / MANIFEST).is_file() and StudyManifest.read(out) == manifest):
        raise UserError(f"{out} holds other files or another study: choose another --out")
    (out / PARTS).mkdir(parents=True, exist_ok=True)
    manifest.write(out)

    keys, tasks = [], []
    for name, group in runs.items():
        for sweep in sweeps[::-1]:  # the slow ones first, so that no core waits at the end
            for level in sweep.levels:
                for member, run in enumerate(group):
                    located = (
                        str(Path(run).resolve()) if Path(run).is_dir() and run not in ("bundled", *BASELINES) else run
                    )
                    keys += [(name, sweep.name, level, member)] * len(parts)
                    tasks += [(located, env_id, settings | sweep.settings(level), seeds) for seeds in parts]
    paths = [out / PARTS / f"{i}.json" for i in range(len(tasks))]
    left = [i for i, path in enumerate(paths) if not path.is_file()]
    for done, (i, played) in enumerate(run_tasks(play_seeds, [tasks[i] for i in left], workers, scheduler), 1):
        write_whole(paths[left[i]], json.dumps([asdict(episode) for episode in played]))
        if report:
            report(len(tasks) - len(left) + done, len(tasks))

    results: Results = {
        (name, sweep.name, level): [[] for _ in group]
        for name, group in runs.items()
        for sweep in sweeps
        for level in sweep.levels
    }
    for (name, sweep_name, level, member), path in zip(keys, paths, strict=True):
        results[name, sweep_name, level][member] += [Episode(**row) for row in json.loads(path.read_bytes())]
    _write_episodes(out / "episodes.csv", results)
    return manifest, results


def _write_episodes(path: Path, results: Results) -> None:
    def cell(value: object) -> object:
        return (
            int(value) if isinstance(value, bool) else round(value, 4) if isinstance(value, float) else as_text(value)
        )

    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["policy", "sweep", "level", "run", *(field.name for field in fields(Episode))])
        for key, members in results.items():
            for member, played in enumerate(members):
                writer.writerows(map(cell, (*key, member, *asdict(episode).values())) for episode in played)
