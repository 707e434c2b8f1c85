import csv
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

import cathgym
from cathgym.agents.policies import BUNDLED
from cathgym.agents.study.statistics import budget_with_range, paired_interval, tracking_budget
from cathgym.envs.task import STEP_COST
from cathgym.scenarios import load_scenario, scenario_toml

PHANTOM = "CathTrack-Phantom-v0"


def test_a_study_reports_on_the_same_episodes_and_keeps_names_as_text(cli, tmp_path):
    name = "=<b>$x$"
    for seed in (0, 1):
        shutil.copytree(BUNDLED / "phantom", tmp_path / name / f"seed-{seed}")
    said = cli(
        "study",
        name,
        "--out",
        "study",
        "--episodes",
        2,
        "--only",
        "latency",
        "--only",
        "resolution",
        "--workers",
        1,
    )
    with (tmp_path / "study/episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2 * 2 * (1 + 7 + 1 + 2) and {row["policy"] for row in rows} == {f"'{name}"}
    assert len({(row["seed"], row["branch"]) for row in rows}) == 2
    page = (tmp_path / "study/report.html").read_text()
    assert "cannot be resolved" in said and "=&lt;b&gt;" in page and "<b>" not in page and "Over seeds" in page
    assert page.count("data:image/png") == 3 and "http" not in page.replace("base64", "").split("data:image")[0]
    assert "another study" in cli("study", "push", "--out", "study", fails=True)


def budget_rows(episodes=100, least_success=0.9):
    def rows(sweep, *changes):
        return [{"policy": "p", "sweep": sweep, "level": i + 1, "difference": d} for i, d in enumerate(changes)]

    truth = {"policy": "p", "sweep": "true", "episodes": episodes, "ci_low": least_success, "success_rate": 0}
    return [truth, *rows("jitter", 0, -0.05, -0.06, 0), *rows("latency", -0.2)]


def test_the_budget_ends_at_the_first_level_that_costs_five_points():
    assert tracking_budget(budget_rows(), "p") == {"jitter": "2 mm", "latency": "under 1 s"}


@pytest.mark.parametrize("rows", [budget_rows(episodes=5), budget_rows(least_success=0)])
def test_few_episodes_or_a_policy_that_never_succeeds_resolve_no_budget(rows):
    assert set(tracking_budget(rows, "p").values()) == {"cannot be resolved"}


@pytest.mark.parametrize(("half", "stated"), [(0.02, "2 mm (1 mm to at least 4 mm)"), (0.1, "cannot be resolved")])
def test_a_budget_comes_with_the_range_that_its_intervals_allow(half, stated):
    truth, *swept = budget_rows()
    rows = [row | {"difference_ci": (row["difference"] - half, row["difference"] + half)} for row in swept]
    assert budget_with_range([truth, *rows], "p") == {"jitter": stated, "latency": "under 1 s"}


def test_a_paired_interval_covers_the_truth_and_claims_no_certainty():
    rng = np.random.default_rng(0)
    intervals = [paired_interval(rng.choice([-1, 0, 1], (1, 60), p=[0.1, 0.88, 0.02])) for _ in range(1000)]
    assert 0.93 < np.mean([low <= -0.08 <= high for low, high in intervals]) < 0.99
    assert paired_interval(np.zeros((1, 5))) == pytest.approx((-0.28, 0.28), abs=1e-3)


BLIND = """
import numpy as np

class Blind:
    def reset(self):
        pass

    def update(self, frame):
        return np.full((2, 3, 2), np.nan)
"""


@pytest.fixture
def short_phantom(tmp_path):
    (tmp_path / "short.toml").write_text(scenario_toml(replace(load_scenario("phantom"), name="short", max_steps=100)))


def test_trackers_stand_side_by_side_and_an_edited_one_is_noticed(cli, tmp_path, short_phantom):
    (tmp_path / "mine.py").write_text(BLIND)
    command = "study bundled --out s --scenario short.toml --episodes 2 --only tracked --workers 1"
    command = [*command.split(), "--tracker", "bundled", "--tracker", "mine.py:Blind"]
    said = cli(*command)
    with (tmp_path / "s/episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["tracker"] for row in rows[::2]] == ["", "bundled", "mine.py:Blind"]
    on_truth, ours, blind = np.array([int(row["success"]) for row in rows]).reshape(3, 2).mean(axis=1)
    assert on_truth == ours > blind and "scenario short" in said and "tracker bundled costs 0 points" in said
    assert f"tracker mine.py:Blind costs {100 * (on_truth - blind):.0f} points" in said
    assert "Change from bundled" in (tmp_path / "s/report.html").read_text()
    assert cli(*command) == said
    (tmp_path / "mine.py").write_text(BLIND.replace("np.nan", "7.0"))
    assert "tracker mine.py:Blind has changed" in cli(*command, fails=True)


def test_an_edited_scenario_or_weights_file_is_noticed(cli, tmp_path, short_phantom):
    np.save("weights.npy", np.ones(4))
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nclass Act:\n    def __init__(self): self.w = np.load('weights.npy')\n"
        "    def __call__(self, observation): return self.w\n"
    )
    command = "study mine.py:Act --out s --scenario short.toml --episodes 1 --only true".split()  # noqa: SIM905
    cli(*command)
    np.save("weights.npy", np.zeros(4))
    assert "policy mine.py:Act has changed" in cli(*command, fails=True)
    np.save("weights.npy", np.ones(4))
    cli(*command)
    scenario = tmp_path / "short.toml"
    scenario.write_text(scenario.read_text().replace("max_steps = 100", "max_steps = 101"))
    assert "scenario has changed" in cli(*command, fails=True)


def test_a_study_of_objects_resumes_and_notices_other_ones(tmp_path):
    class Counting:
        def __init__(self, speed):
            self.speed, self.calls = speed, 0

        def __call__(self, observation):
            self.calls += 1
            return [self.speed, 0, self.speed, 0]

    policy, scenario = Counting(1.0), replace(load_scenario("phantom"), max_steps=5)
    options = {"out": tmp_path, "only": "true", "episodes": 2, "scenario": scenario, "workers": 1}
    assert cathgym.study(policy, **options) == cathgym.study(policy, **options)
    with pytest.raises(cathgym.UserError, match="policy Counting has changed"):
        cathgym.study(Counting(0.5), **options)
    with pytest.raises(cathgym.UserError, match="scenario has changed"):
        cathgym.study(policy, **options | {"scenario": replace(scenario, friction=0.2)})


def test_after_a_failure_only_the_corrected_code_plays_again(cli, tmp_path, short_phantom):
    code = "class Act:\n    episodes = 0\n    def reset(self): self.episodes += 1\n"
    code += "    def __call__(self, observation): return [1 / (3 - self.episodes), 0, 0, 0]\n"
    (tmp_path / "mine.py").write_text(code)
    command = "study push mine.py:Act --out s --scenario short.toml --episodes 3 --only true --workers 1".split()  # noqa: SIM905
    assert "policy mine.py:Act raised ZeroDivisionError" in cli(*command, fails=True)
    assert len((tmp_path / "s/episodes.csv").read_text().splitlines()) == 1 + 3 + 2
    written = (tmp_path / "s/parts/0.json").stat().st_mtime_ns
    (tmp_path / "mine.py").write_text(code.replace("1 / (3 - self.episodes)", "0"))
    cli(*command)
    assert (tmp_path / "s/parts/0.json").stat().st_mtime_ns == written
    with (tmp_path / "s/episodes.csv").open() as file:
        stood_still = [abs(float(row["return"]) + 100 * STEP_COST) < 0.1 for row in csv.DictReader(file)]
    assert stood_still == [False] * 3 + [True] * 3


def test_a_version_1_study_resumes_with_its_parts(cli, tmp_path):
    shutil.copytree(Path(__file__).parent / "stopped-study-1", tmp_path / "s")
    kept = {path: path.read_bytes() for path in (tmp_path / "s/parts").iterdir()}
    cli("study", "push", "--out", "s", "--episodes", 1, "--only", "bias", "--workers", 1)
    with (tmp_path / "s/episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["level"], bool(row["return"])) for row in rows] == [
        ("", True),
        *((level, level not in ("1", "2")) for level in ("1", "2", "4", "8", "12")),
    ]
    assert all(path.read_bytes() == content for path, content in kept.items())


def study(out, **options):
    cathgym.study(["bundled"], PHANTOM, out=out, episodes=8, only=["jitter", "dropout"], **options)
    return (out / "episodes.csv").read_text()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return study(tmp_path_factory.mktemp("study"), workers=1)


def test_a_stopped_study_resumes_on_several_cores(reference, tmp_path):
    def stop(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(tmp_path, workers=1, progress=stop)
    progress = []
    assert study(tmp_path, workers=2, progress=lambda done, _: progress.append(done)) == reference
    assert progress[0] == 6


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(reference, tmp_path):
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        workers = [subprocess.Popen([*command, "--nthreads", "1", "--no-nanny", "--no-dashboard"]) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=60)
            killing = {"progress": lambda done, _: done == 3 and workers[0].kill()}
            assert study(tmp_path, scheduler=cluster.scheduler_address, **killing) == reference
            assert workers[0].poll() is not None
            options = {"episodes": 2, "observation": "true", "engine": "rod"}
            remote = cathgym.evaluate(lambda _: [1, 0, 1, 0], scheduler=cluster.scheduler_address, **options)
            assert remote.episodes == cathgym.evaluate("push", **options).episodes
            with pytest.raises(cathgym.UserError, match="policy <lambda> returned None"):
                cathgym.evaluate(lambda _: None, scheduler=cluster.scheduler_address, **options)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
