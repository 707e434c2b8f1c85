"""demo, train, evaluate, study and noise."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cathgym.cli import console as c
from cathgym.errors import UserError

noise = c.group("Fit the noise model to a tracker.")


def demo(
    policy: Annotated[str | None, Argument(help=c.POLICY_HELP, show_default="bundled")] = None,
    policy_flag: Annotated[str | None, Option("--policy", help="The same as POLICY.")] = None,
    out: Annotated[Path, Option(help="A folder for demo.mp4 and demo.gif.")] = Path("demo"),
    env: c.EnvId = None,
    scenario: c.Scenario = None,
    observation: c.Observation = None,
    engine: c.Engine = None,
    imaging: c.Imaging = None,
    episodes: c.Episodes = 4,
    seed: c.Seed = 0,
    vecnormalize: c.VecNormalize = None,
    tracker: c.Tracker = None,
    segmenter: c.Segmenter = None,
    extra: c.Set = None,
) -> None:
    """Watch a policy navigate, by default the bundled one from pixels."""
    from cathgym.agents.demo import record_demo

    if policy and policy_flag:
        raise UserError("give POLICY or --policy, not both")
    settings = c.env_settings(
        extra,
        scenario=scenario,
        observation=observation,
        engine=engine,
        imaging=imaging,
        tracker=tracker,
        segmenter=segmenter,
    )
    seeds = range(seed, seed + episodes)
    c.print_evaluation(record_demo(policy or policy_flag or "bundled", env, settings, seeds, out, vecnormalize))
    print(f"wrote {out / 'demo.mp4'} and {out / 'demo.gif'}")


def train(
    env: Annotated[str, Argument(help=c.ENV_HELP)],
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
    tracker: c.Tracker = None,
    segmenter: c.Segmenter = None,
    roadmap: Annotated[bool | None, Option(help="Observe the route ahead.", show_default="off for Phantom")] = None,
    testbed: Annotated[Path | None, Option(help="The output of 'testbed check', to train for that rig.")] = None,
    init: Annotated[str | None, Option(help="A run folder, or bundled, to go on from.")] = None,
    episodes: Annotated[
        int | None, Option(min=0, help="Of the final evaluation from pixels.", show_default="100")
    ] = None,
    extra: c.Set = None,
    workers: c.Workers = None,
    scheduler: c.Scheduler = None,
) -> None:
    """Train a policy, by default on the rod engine with fitted tracker noise, and evaluate it from pixels."""
    from cathgym.agents.run_scenario import with_task_of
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
        tracker=tracker,
        segmenter=segmenter,
        roadmap=roadmap,
    )
    settings = with_task_of([init], env, (training_settings(testbed) if testbed else {}) | flags)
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
    policy: c.Policy,
    env: c.EnvId = None,
    episodes: c.Episodes = 100,
    seed: c.Seed = 0,
    out: Annotated[Path | None, Option(help="A folder for episodes.csv, tables, plots and report.html.")] = None,
    videos: Annotated[int, Option(min=0, help="With --out: film this many of the first failures.")] = 3,
    observation: c.Observation = None,
    engine: c.Engine = None,
    imaging: c.Imaging = None,
    scenario: c.Scenario = None,
    noise: c.Noise = None,
    vecnormalize: c.VecNormalize = None,
    tracker: c.Tracker = None,
    segmenter: c.Segmenter = None,
    extra: c.Set = None,
    workers: c.Workers = None,
    scheduler: c.Scheduler = None,
    as_json: c.Json = False,
) -> None:
    """Measure a policy's success, by default from pixels, on seeds that training never uses."""
    from cathgym.agents.evaluation import run

    settings = c.env_settings(
        extra,
        observation=observation,
        engine=engine,
        imaging=imaging,
        scenario=scenario,
        noise=noise,
        tracker=tracker,
        segmenter=segmenter,
    )
    with c.progress("evaluating") as advance:
        evaluation = run.evaluate(
            policy,
            env,
            episodes=episodes,
            seed=seed,
            out=out,
            videos=videos,
            vecnormalize=vecnormalize,
            workers=workers,
            scheduler=scheduler,
            progress=advance,
            **settings,
        )
    c.print_evaluation(evaluation.summary, as_json)
    if out and not as_json:
        print(f"wrote {out / 'report.html'} and {out / 'episodes.csv'}")


def study(
    policies: Annotated[list[str], Argument(help=f"{c.POLICY_HELP} A folder of seeds counts as one policy.")],
    out: Annotated[Path, Option(help="The study's folder. The same command resumes a stopped study.")],
    env: c.EnvId = None,
    episodes: c.Episodes = 100,
    seed: c.Seed = 0,
    only: Annotated[list[str] | None, Option(help="A sweep, such as tracked or jitter; repeat for several.")] = None,
    engine: c.Engine = None,
    imaging: c.Imaging = None,
    scenario: c.Scenario = None,
    vecnormalize: Annotated[
        list[str] | None, Option(metavar="FILE", help=f"{c.VECNORMALIZE_HELP} Repeat for each .zip, in order.")
    ] = None,
    tracker: Annotated[
        list[str] | None,
        Option(
            help="bundled, FILE.py:NAME or module:NAME; repeat to put several side by side.", show_default="bundled"
        ),
    ] = None,
    segmenter: c.Segmenter = None,
    extra: c.Set = None,
    workers: c.Workers = None,
    scheduler: c.Scheduler = None,
) -> None:
    """Measure what trackers, tracker noise and image quality cost in success."""
    from cathgym.agents.study import run, statistics

    settings = c.env_settings(extra, engine=engine, imaging=imaging, scenario=scenario, segmenter=segmenter)
    with c.progress("study") as advance:
        found = run.study(
            policies,
            env,
            out=out,
            trackers=tracker or (),
            only=only or (),
            episodes=episodes,
            seed=seed,
            vecnormalize=vecnormalize,
            workers=workers,
            scheduler=scheduler,
            progress=advance,
            **settings,
        )
    print(f"in {found.env}, scenario {found.scenario}")
    for cost in found.tracker_costs:
        print(statistics.describe_cost(cost))
    for policy, budget in found.budgets.items():
        if budget and (reason := statistics.why_unresolved(found.rows, policy)):
            print(f"tracking budget of {policy} {statistics.UNRESOLVED}: {reason}")
        elif budget:
            print(f"tracking budget of {policy}: " + "; ".join(f"{name} {level}" for name, level in budget.items()))
    print(f"wrote {out / 'report.html'} and {out / 'episodes.csv'}")


@noise.command()
def fit(
    out: Annotated[Path, Option(help="The TOML file to write, for --noise.")],
    env: c.EnvId = None,
    policy: Annotated[str, Option(help=f"What moves the devices in the simulator. {c.POLICY_HELP}")] = "bundled",
    episodes: c.Episodes = 60,
    seed: c.Seed = 2_000_000,
    imaging: Annotated[list[str] | None, Option(help="fluoro or camera; repeat for both.")] = None,
    engine: Annotated[str, Option(help="pymunk or rod.")] = "rod",
    scenario: c.Scenario = None,
    vecnormalize: c.VecNormalize = None,
    tracker: c.Tracker = None,
    segmenter: c.Segmenter = None,
    extra: c.Set = None,
    tips: Annotated[Path | None, Option(help="From 'cathgym track', to fit to footage instead.")] = None,
    labels: Annotated[Path | None, Option(help="True tips of that footage: frame, device, x_px, y_px.")] = None,
    mm_per_px: c.MmPerPx = None,
    workers: c.Workers = None,
    scheduler: c.Scheduler = None,
) -> None:
    """Fit to the tracker's errors in the simulator, or on labelled footage."""
    from cathgym.agents.evaluation.noise_fit import fit_noise, labelled_tracks, simulated_tracks
    from cathgym.envs.noise import noise_toml
    from cathgym.storage.claims import check_output
    from cathgym.storage.folders import locked_file
    from cathgym.storage.output import write_whole

    with locked_file(out):
        check_output(out, inputs=[tips, labels])
        if tips or labels:
            if not (tips and labels and mm_per_px and mm_per_px > 0):
                raise UserError("fitting to footage needs --tips, --labels and a positive --mm-per-px")
            if tracker or segmenter:
                raise UserError("--tips is already tracked: give --tracker or --segmenter to 'cathgym track'")
            tracks, where = labelled_tracks(tips, labels, mm_per_px), f"of {tips}"
        else:
            settings = c.env_settings(extra, scenario=scenario, tracker=tracker, segmenter=segmenter, engine=engine)
            seeds, imagings = range(seed, seed + episodes), imaging or ["fluoro"]
            tracks, where = simulated_tracks(policy, env, settings, imagings, seeds, vecnormalize, workers, scheduler)
        write_whole(out, noise_toml(fit_noise(tracks)))
    print(f"wrote {out}, fitted to {sum(len(track.found) for track in tracks)} frames {where}")
