"""Training from start to report: one or more seeds, their curves, and an evaluation from pixels."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cathgym.agents.evaluation.episodes import make_env, without_tracking
from cathgym.agents.evaluation.run import evaluate
from cathgym.agents.parallel import cores, run_tasks
from cathgym.agents.training.config import Run
from cathgym.agents.training.folder import refuse_other_seeds
from cathgym.errors import UserError
from cathgym.storage.folders import locked
from cathgym.storage.output import write_whole

EVALUATION_SEED = 1_000_000
TRAINING_ONLY = ("observation", "noise", "randomise", "anatomies")


def _train(run: Run, out: Path, workers: int, report: Callable[[int], None] | None = None) -> None:
    from cathgym.agents.training.loop import train  # a process that only hands out seeds needs no torch

    train(run, out, workers, report)


def run_experiment(
    run: Run,
    out: Path,
    seeds: int = 1,
    episodes: int = 100,
    workers: int | None = None,
    scheduler: str | None = None,
    report: Callable[[int], None] | None = None,
) -> list[dict[str, Any]]:
    """Several seeds go to `out/seed-N`, one to a core. Returns each seed's evaluation."""
    from cathgym.agents.study.figures import draw_learning_curves

    with make_env(run.env, run.env_settings) as env:  # refuse bad settings before any work
        if len(env.observation_space.shape or ()) != 1:
            raise UserError("a policy observes points, not frames: use --observation tracked, true or noisy")
    settings = {name: value for name, value in run.settings.items() if name not in TRAINING_ONLY}
    if settings != without_tracking(settings):
        make_env(run.env, settings).close()  # and a tracker that would fail only after the training
    runs = [run.model_copy(update={"seed": run.seed + i}) for i in range(seeds)]
    folders = [out / f"seed-{each.seed}" for each in runs] if seeds > 1 else [out]
    workers = workers or cores()
    if seeds == 1 and not scheduler:
        _train(run, out, workers, report)
    else:
        tasks = [(each, folder.resolve(), 1) for each, folder in zip(runs, folders, strict=True)]
        with ExitStack() as stack:
            if seeds > 1:  # each seed's own folder is held by the process that trains it
                stack.enter_context(locked(out))
                refuse_other_seeds(run, out)
            for done, _ in enumerate(run_tasks(_train, tasks, workers, scheduler), 1):
                if report:
                    report(run.total_steps * done // seeds)
    curves = {f"seed {each.seed}": folder / "progress.csv" for each, folder in zip(runs, folders, strict=True)}
    draw_learning_curves(curves, out / "learning_curve.png")
    evaluations = []
    for folder in folders if episodes else []:
        evaluation = evaluate(folder, run.env, episodes=episodes, seed=EVALUATION_SEED, workers=workers, **settings)
        evaluations.append(evaluation.summary)
        write_whole(folder / "evaluation.json", json.dumps(evaluations[-1], indent=2) + "\n")
    return evaluations
