"""demo, train, evaluate, study and noise."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cathgym.cli import console as c
from cathgym.errors import UserError

noise = c.group("Fit the noise model to a tracker.")
Policy = Annotated[str, Argument(help="A run folder, bundled, scripted, push or random.")]


def demo(
    out: Annotated[Path, Option(help="A folder for demo.mp4 and demo.gif.")] = Path("demo"),
    env: c.EnvId = c.PHANTOM,
    imaging: c.Imaging = None,
    episodes: c.Episodes = 4,
    seed: c.Seed = 0,
) -> None:
    """Watch the bundled policy navigate from pixels."""
    from cathgym.agents.demo import record_demo

    c.print_evaluation(record_demo(env, c.env_settings(None, imaging=imaging), range(seed, seed + episodes), out))
    print(f"wrote {out / 'demo.mp4'} and {out / 'demo.gif'}")


def train(
    env: Annotated[str, Argument(help="CathTrack-Phantom-v0 or CathTrack-Arch-v0.")],
    out: Annotated[Path, Option(help="The run's folder. The same command resumes a stopped run.")],
    algo: Annotated[str, Option(help="ppo or sac.")] = "ppo",
    steps: Annotated[int | None, Option(min=1, show_default="tuned for the environment")] = None,
    seed: c.Seed = 0,
    seeds: Annotated[int, Option(min=1, max=1000, help="Train this many seeds, from --seed on.")] = 1,
    observation: c.Observation = None,
    engine: c.Engine = None,
    imaging: c.Imaging = None,
    scenario: c.Scenario = None,
    noise: c.Noise = None,
    segmenter: c.Segmenter = None,
    roadmap: Annotated[bool | None, Option(help="Observe the route ahead.", show_default="on for Arch")] = None,
    testbed: Annotated[Path | None, Option(help="The output of 'testbed check', to train for that rig.")] = None,
    init: Annotated[str | None, Option(help="A policy to go on from.")] = None,
    episodes: Annotated[
        int | None, Option(min=0, help="Of the final evaluation from pixels.", show_default="100")
    ] = None,
    extra: c.Set = None,
    workers: c.Workers = None,
    scheduler: c.Scheduler = None,
) -> None:
    """Train a policy, by default on the rod engine with fitted tracker noise, and evaluate it from pixels."""
    from cathgym.agents.training.config import Run
    from cathgym.agents.training.experiment import run_experiment
    from cathgym.storage.settings import validated
    from cathgym.testbed.diagnostics import training_settings

    flags = c.env_settings(
        extra,
        observation=observation,
        engine=engine,
        imaging=imaging,
        scenario=scenario,
        noise=noise,
        segmenter=segmenter,
        roadmap=roadmap,
    )
    settings = (training_settings(testbed) if testbed else {}) | flags
    fields = {
        "env": env,
        "algorithm": algo.lower(),
        "steps": steps,
        "seed": seed,
        "settings": settings,
        "init": init,
    }
    run = validated(Run, fields, "train")
    if episodes is None:
        episodes = 100 if steps is None or steps >= 100_000 else 5  # a trial run needs no long verdict
    with c.progress("training") as advance:
        evaluations = run_experiment(
            run, out, seeds, episodes, workers, scheduler, lambda n: advance(n, run.total_steps)
        )
    for evaluation in evaluations:
        c.print_evaluation(evaluation)
    print(f"wrote {out}")


def evaluate(
    policy: Policy,
    env: c.EnvId = c.PHANTOM,
    episodes: c.Episodes = 100,
    seed: c.Seed = 0,
    observation: c.Observation = None,
    engine: c.Engine = None,
    imaging: c.Imaging = None,
    scenario: c.Scenario = None,
    noise: c.Noise = None,
    segmenter: c.Segmenter = None,
    extra: c.Set = None,
    workers: c.Workers = None,
    as_json: c.Json = False,
) -> None:
    """Measure a policy's success, by default from pixels, on seeds that training never uses."""
    from cathgym.agents.evaluation import episodes as evaluation

    settings = c.env_settings(
        extra,
        observation=observation,
        engine=engine,
        imaging=imaging,
        scenario=scenario,
        noise=noise,
        segmenter=segmenter,
    )
    c.print_evaluation(evaluation.evaluate(policy, env, settings, episodes, seed, workers), as_json)


def study(
    policies: Annotated[list[str], Argument(help="Run folders, folders of seeds, bundled or baselines.")],
    out: Annotated[Path, Option(help="The study's folder. The same command resumes a stopped study.")],
    env: c.EnvId = c.PHANTOM,
    episodes: c.Episodes = 100,
    seed: c.Seed = 0,
    only: Annotated[list[str] | None, Option(help="A sweep to run, such as jitter; repeat for several.")] = None,
    engine: c.Engine = None,
    imaging: c.Imaging = None,
    scenario: c.Scenario = None,
    segmenter: c.Segmenter = None,
    extra: c.Set = None,
    workers: c.Workers = None,
    scheduler: c.Scheduler = None,
) -> None:
    """Measure how tracker noise and image quality change success."""
    from cathgym.agents.study.report import write_report
    from cathgym.agents.study.run import run_study

    settings = c.env_settings(extra, engine=engine, imaging=imaging, scenario=scenario, segmenter=segmenter)
    with c.progress("study") as advance:
        manifest, results = run_study(
            policies, env, out, settings, episodes, seed, only or (), workers, scheduler, advance
        )
    for policy, budget in write_report(manifest, results, out).items():
        if budget:
            print(f"tracking budget of {policy}: " + "; ".join(f"{name} {level}" for name, level in budget.items()))
    print(f"wrote {out / 'report.html'} and {out / 'episodes.csv'}")


@noise.command()
def fit(
    out: Annotated[Path, Option(help="The TOML file to write, for --noise.")],
    env: c.EnvId = c.PHANTOM,
    policy: Annotated[str, Option(help="What moves the devices in the simulator.")] = "bundled",
    episodes: c.Episodes = 60,
    seed: c.Seed = 2_000_000,
    imaging: Annotated[list[str] | None, Option(help="fluoro or camera; repeat for both.")] = None,
    segmenter: c.Segmenter = None,
    extra: c.Set = None,
    tips: Annotated[Path | None, Option(help="From 'cathgym track', to fit to footage instead.")] = None,
    labels: Annotated[Path | None, Option(help="True tips of that footage: frame, device, x_px, y_px.")] = None,
    mm_per_px: c.MmPerPx = None,
    workers: c.Workers = None,
) -> None:
    """Fit to the tracker's errors in the simulator, or on labelled footage."""
    from cathgym.agents.evaluation.episodes import chunks
    from cathgym.agents.evaluation.noise_fit import fit_noise, labelled_tracks, simulated_tracks
    from cathgym.agents.parallel import run_tasks
    from cathgym.envs.noise import noise_toml
    from cathgym.storage.output import write_whole

    c.refuse_existing(out)
    if tips or labels:
        if not (tips and labels and mm_per_px and mm_per_px > 0):
            raise UserError("fitting to footage needs --tips, --labels and a positive --mm-per-px")
        tracks = labelled_tracks(tips, labels, mm_per_px)
    else:
        variants = [
            c.env_settings(extra, imaging=kind, segmenter=segmenter, engine="rod") for kind in imaging or ["fluoro"]
        ]
        tasks = [
            (policy, env, settings, seeds) for settings in variants for seeds in chunks(range(seed, seed + episodes))
        ]
        tracks = [track for _, part in sorted(run_tasks(simulated_tracks, tasks, workers)) for track in part]
    write_whole(out, noise_toml(fit_noise(tracks)))
    print(f"wrote {out}, fitted to {sum(len(track.found) for track in tracks)} frames")
