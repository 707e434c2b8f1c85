"""`evaluate`: one policy in one setting, over many seeds."""

import re
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.agents.evaluation import folder
from cathgym.agents.evaluation.episodes import (
    EPISODES,
    Episode,
    chunks,
    evaluation_env,
    play_seeds,
    play_traced,
    seed_range,
    without_tracking,
    write_rows,
)
from cathgym.agents.evaluation.labels import label_of, setting_used
from cathgym.agents.evaluation.statistics import estimates, grouped, summarise
from cathgym.agents.fingerprint import policy_digest, settings_digests
from cathgym.agents.parallel import Unfinished, run_tasks
from cathgym.agents.policies import Policy, load_policy, portable
from cathgym.agents.run_scenario import env_and_settings
from cathgym.errors import UserError
from cathgym.storage.folders import locked

PLOTTED = 200  # episodes, from the first, whose trajectories are kept


@dataclass(frozen=True)
class Evaluation:
    summary: dict[str, Any]  # as in summary.json
    episodes: list[Episode]  # in the order of their seeds


def evaluate(
    policy: Any,
    env: str | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    out: str | Path | None = None,
    videos: int = 3,
    vecnormalize: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Evaluation:
    """Measure a policy's success, by default from pixels, on seeds that training never uses.

    Args:
        policy, vecnormalize: as for `load_policy`.
        env: an environment's id. By default it and the scenario are a run's own, or else the phantom.
        episodes, seed: how many to play, and the first one's seed.
        out: a folder for `episodes.csv`, `summary.json`, tables, plots and `report.html`.
        videos: how many of the first failures to film there.
        workers: local processes, by default one for each core. Results do not depend on it.
        scheduler: the address of a Dask scheduler, to use in their place.
        progress: is called with the number of episodes done, and the total.
        settings: of the environment, such as `observation`, `scenario`, `tracker` and `segmenter`.

    Raises:
        UserError: also when the user's code fails. Its `finished` then holds the episodes that had ended.
    """
    seeds, out = seed_range(seed, episodes), None if out is None else Path(out)
    env_id, settings = env_and_settings([policy], env, {name: v for name, v in settings.items() if v is not None})
    loaded = load_policy(policy, env_id, vecnormalize=vecnormalize)
    with closing(evaluation_env(loaded, env_id, settings)) as example:
        named = {"policy": label_of(policy), "seed": seed, "episodes": episodes}
        named |= {} if vecnormalize is None else {"vecnormalize": label_of(vecnormalize)}
        named |= setting_used(example, env_id, loaded.env_settings | settings)
        generates = bool(example.get_wrapper_attr("cohort").generators)
    contents = {}
    if out:
        on_pixels = named["observation"] == "tracked"
        contents = {"policy": policy_digest(loaded)} | settings_digests(loaded.env_settings | settings, on_pixels)

    with locked(out) if out else nullcontext():
        if out:
            folder.replaceable_files(out, named, contents)  # refuse before any work
        source, statistics = portable(policy, loaded, vecnormalize)
        traced = partial(play_traced, plotted=seeds[: PLOTTED if out else 0])
        tasks = [(source, env_id, settings, part, statistics, traced) for part in chunks(seeds)]
        played: dict[int, tuple[Episode, np.ndarray | None]] = {}
        try:
            for _, part in run_tasks(play_seeds, tasks, workers, scheduler):
                played |= {episode.seed: (episode, path) for episode, path in part}
                if progress:
                    progress(len(played), episodes)
        except (UserError, KeyboardInterrupt) as error:
            finished = [played[number][0] for number in sorted(played)]
            kept = _keep_finished(finished, out, named, contents)
            if isinstance(error, KeyboardInterrupt):
                raise
            raise Unfinished(f"{error}{kept}", finished) from error

        finished = [played[number][0] for number in seeds]
        summary = summarise(finished) | named | _breakdown(finished, generates)
        if out:
            paths = [played[number] for number in seeds[:PLOTTED]]
            with folder.evaluation_files(out, named, contents) as draft:
                write_rows(draft / EPISODES, (episode.row(env_id) for episode in finished))
                _illustrate(summary, loaded, settings, paths, [e for e in finished if not e.success][:videos], draft)
    return Evaluation(summary, finished)


def _keep_finished(finished: list[Episode], out: Path | None, named: dict[str, Any], contents: dict[str, str]) -> str:
    """Saves the rows of an evaluation that stopped early, and returns what to tell the user of them."""
    if not finished:
        return ""
    told = f". {len(finished)} episode(s) finished, with {sum(episode.success for episode in finished)} success(es)"
    if not out:
        return f"{told}; --out keeps their rows"
    if (out / folder.SUMMARY).exists():
        return f"{told}; the earlier, whole evaluation stays in {out}"
    with folder.evaluation_files(out, named, contents, whole=False) as draft:
        write_rows(draft / EPISODES, (episode.row(named["env"]) for episode in finished))
    return f"{told}: see {out / EPISODES}"


def _breakdown(episodes: list[Episode], generates: bool) -> dict[str, Any]:
    def anatomy(episode: Episode) -> str:
        name = str(episode.scenario)
        return (
            re.sub(r"^(arch|stroke|clot) \d+,", r"\1,", name) if generates else name
        )  # each occurs once: use its type

    groupings = {
        "by_target": grouped(episodes, lambda episode: episode.branch),
        "by_anatomy": grouped(episodes, anatomy),
    }
    return {"overall": estimates(episodes)} | {
        title: {name: estimates(group) for name, group in groups.items()} for title, groups in groupings.items()
    }


def _illustrate(
    summary: dict[str, Any],
    policy: Policy,
    settings: dict[str, Any],
    paths: list[tuple[Episode, Any]],
    failures: list[Episode],
    out: Path,
) -> None:
    from cathgym.agents.evaluation import figures, report  # with no --out, a state-only run loads no OpenCV

    plots = [out / name for name in folder.PLOTS]
    on_state = {name: value for name, value in without_tracking(settings).items() if name != "noise"}
    with closing(evaluation_env(policy, summary["env"], on_state | {"observation": "true"})) as env:
        trajectories = [figures.Trajectory(episode, path[:-1], path[-1]) for episode, path in paths]
        figures.draw_trajectories(env, trajectories, f"{summary['policy']} in {summary['env']}", plots)
    caption = (
        f"The true tip that must reach the target, in the viewing plane, in the first {len(paths)} episodes. "
        f"Up to {figures.MAX_PANELS} anatomies are shown, those with a failure first."
    )
    videos = {}
    with closing(evaluation_env(policy, summary["env"], settings | {"render_mode": "rgb_array"})) as env:
        for failure in failures:
            path = out / folder.VIDEO.format(seed=failure.seed)
            replayed = figures.film_episode(env, policy, failure.seed, path)
            videos[path] = (
                f"Seed {failure.seed}, {failure.scenario}: {failure.path_ratio:.0%} of the way to {failure.branch}."
            )
            if replayed != failure:
                videos[path] += " This replay went differently: the policy or tracker does not repeat itself."
    report.write_report(summary, (plots[0], caption), videos, out)
