"""What `evaluate --out` writes."""

import csv
import json
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import stats

from cathgym import evaluate
from cathgym.agents.evaluation.noise_fit import labelled_tracks
from cathgym.scenarios import load_scenario, scenario_toml

AWKWARD = r"=<b>|50% of $x_1$ & \y"
STATE = ("--observation", "true", "--engine", "rod")


@pytest.fixture
def cohort(tmp_path):
    """The bundled policy arrives on one member, and has no time to on the other."""
    (tmp_path / "cohort").mkdir()
    for file, name, steps in (("a.toml", AWKWARD, 8), ("b.toml", "roomy", 200)):
        scenario = replace(load_scenario("phantom"), name=name, max_steps=steps)
        (tmp_path / "cohort" / file).write_text(scenario_toml(scenario))


def test_the_report_gathers_rows_intervals_tables_plots_and_videos(cli, tmp_path, cohort):
    said = cli("evaluate", "bundled", "--scenario", "cohort", *STATE, "--episodes", 12, "--out", "out", "--json")
    out = tmp_path / "out"
    summary = json.loads((out / "summary.json").read_text())
    assert summary == json.loads(said) and summary["scenario"].startswith("cohort of 2") and not cli.err
    with (out / "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:6] == ["seed", "scenario", "target", "success", "steps", "return"]
    assert {(row["scenario"], row["success"]) for row in rows} == {(f"'{AWKWARD}", "0"), ("roomy", "1")}

    times = [float(row["time_s"]) for row in rows if row["success"] == "1"]
    low, high = stats.ttest_1samp(times, 0).confidence_interval()
    wanted = {"mean": np.mean(times), "ci_low": low, "ci_high": high, "n": len(times)}
    assert summary["overall"]["time_s"] == summary["by_anatomy"]["roomy"]["time_s"] == pytest.approx(wanted)
    assert summary["by_anatomy"][AWKWARD]["time_s"] == {"mean": None, "ci_low": None, "ci_high": None, "n": 0}
    assert sum(group["tip_force_n"]["n"] for group in summary["by_target"].values()) == 12

    assert (
        r"=\textless{}b\textgreater{}\textbar{}50\% of \$x\_1\$ \& \textbackslash{}y &"
        in (out / "table.tex").read_text()
    )
    assert r"=&lt;b&gt;\|50% of \$x\_1\$ &amp; \\y |" in (out / "table.md").read_text()
    page = (out / "report.html").read_text()
    assert "<b>" not in page and page.count("data:image/png") == 1 and page.count("data:video/webm") == 3
    first_failure = next(row["seed"] for row in rows if row["success"] == "0")
    video = cv2.VideoCapture(str(out / f"failure-{first_failure}.webm"))
    assert sum(1 for _ in iter(video.grab, False)) == 8 + 1 and "went differently" not in page


def test_a_failures_video_is_small_and_the_policy_loads_once(cli, tmp_path):
    (tmp_path / "mine.py").write_text("""
class Still:
    def __init__(self): open("loads", "a").write("+")
    def __call__(self, observation): return [0] * 4
""")
    command = ("evaluate", "mine.py:Still", *STATE, "--episodes", 1, "--workers", 1, "--set", "max_episode_steps=30")
    cli(*command)
    loads = (tmp_path / "loads").read_text()
    cli(*command, "--out", "out")
    assert (tmp_path / "loads").read_text() == 2 * loads
    assert (tmp_path / "out/failure-0.webm").stat().st_size < 30 * 12_000  # X-ray noise would take 25 kB a frame


def test_only_an_untouched_repeat_is_replaced(cli, tmp_path):
    command = ("evaluate", "push", *STATE, "--episodes", 1, "--videos", 0, "--out", "out")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    assert cli(*command) == cli(*command)
    assert "another evaluation" in cli(*command, "--seed", 1, fails=True)
    (tmp_path / "out/table.tex").write_text("edited")
    assert "table.tex would be overwritten" in cli(*command, fails=True)
    assert [(tmp_path / "out" / name).read_text() for name in ("notes.txt", "table.tex")] == ["mine", "edited"]


def test_a_changed_policy_replaces_only_an_evaluation_that_it_stopped(cli, tmp_path):
    command = ("evaluate", "mine.py:act", *STATE, "--episodes", 2, "--videos", 0, "--workers", 1, "--out", "out")
    (tmp_path / "mine.py").write_text("steps = iter(range(250))\ndef act(_): return [0 * next(steps)] * 4")
    assert "1 episode(s) finished" in cli(*command, fails=True)
    assert "another evaluation" in cli("evaluate", "push", *command[2:], fails=True)
    (tmp_path / "mine.py").write_text("def act(_): return [0] * 4")
    assert cli(*command) == cli(*command)
    (tmp_path / "mine.py").write_text("def act(_): return [1] * 4")
    assert "the policy has changed" in cli(*command, fails=True)


def test_drawn_arches_are_grouped_by_type_and_named_ones_are_not():
    options = {"episodes": 8, "observation": "true", "workers": 1}
    drawn = evaluate("push", "CathTrack-Arch-v0", **options).summary
    assert drawn["scenario"] == "arch" and all(name.startswith("arch, type") for name in drawn["by_anatomy"])
    named = evaluate("push", scenario=["arch-1", "arch-3"], **options).summary
    assert [name.split(",")[0] for name in named["by_anatomy"]] == ["arch 1", "arch 3"]


def test_fitting_to_labels_takes_memory_in_proportion(tmp_path):
    frames = range(5000)
    points = ",".join(f"t{point}_{axis}_px" for point in range(3) for axis in "xy")
    tips = "".join(f"{frame},guidewire,1,1,2,3,4,5,6\n" for frame in frames)
    (tmp_path / "tips.csv").write_text(f"frame,device,found,{points}\n{tips}")
    (tmp_path / "labels.csv").write_text("frame,device,x_px,y_px\n" + "".join(f"{n},guidewire,1,2\n" for n in frames))
    tracemalloc.start()
    tracks = labelled_tracks(tmp_path / "tips.csv", tmp_path / "labels.csv", 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(tracks) == 50 and peak < 5e6  # a copy of the whole for each track would be 48 MB
