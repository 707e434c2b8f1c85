import csv
import shutil
import subprocess
import sys

import pytest
from distributed import Client, LocalCluster

from cathgym.agents.policies import BUNDLED
from cathgym.agents.study.run import run_study
from cathgym.agents.study.statistics import tracking_budget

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
    assert "tracking budget" in said and "=&lt;b&gt;" in page and "<b>" not in page and "Over seeds" in page
    assert page.count("data:image/png") == 2 and "http" not in page.replace("base64", "").split("data:image")[0]
    assert "another study" in cli("study", "push", "--out", "study", fails=True)


def test_the_budget_ends_at_the_first_level_that_costs_five_points():
    def rows(sweep, *changes):
        return [{"policy": "p", "sweep": sweep, "level": i + 1, "difference": d} for i, d in enumerate(changes)]

    budget = tracking_budget(rows("jitter", 0, -0.05, -0.06, 0) + rows("latency", -0.2), "p")
    assert budget == {"jitter": "2 mm", "latency": "under 1 s"}


def study(out, **options):
    run_study(["bundled"], PHANTOM, out, {}, 8, only=["jitter", "dropout"], **options)
    return (out / "episodes.csv").read_text()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return study(tmp_path_factory.mktemp("study"), workers=1)


def test_a_stopped_study_resumes_on_several_cores(reference, tmp_path):
    def stop(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(tmp_path, workers=1, report=stop)
    progress = []
    assert study(tmp_path, workers=2, report=lambda done, _: progress.append(done)) == reference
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
            killing = {"report": lambda done, _: done == 3 and workers[0].kill()}
            assert study(tmp_path, scheduler=cluster.scheduler_address, **killing) == reference
            assert workers[0].poll() is not None
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
