import csv

import cv2
import numpy as np
import pytest

from cathgym.trackers.io.sources import Source
from cathgym.trackers.io.writers import TipsTable


def rows_of(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_writes_the_table_and_the_overlay(cli, video, clip):
    cli("track", video, "--out", "out/tips.csv", "--mm-per-px", 0.4, "--overlay", "seen.mp4")
    rows = rows_of("out/tips.csv")
    assert list(rows[0])[:7] == ["frame", "time_s", "device", "found", "confidence", "t0_x_px", "t0_y_px"]
    assert [(r["frame"], r["device"], r["found"]) for r in rows[2:4]] == [
        ("1", "guidewire", "1"),
        ("1", "catheter", "1"),
    ]
    numbers = np.array([list(row.values())[5:] for row in rows], float).reshape(12, 2, 2, 3, 2)
    assert np.abs(numbers[:, :, 0] - clip[1]).mean() < 0.7
    assert numbers[:, :, 1] == pytest.approx(0.4 * numbers[:, :, 0], abs=1e-3)
    assert len(list(Source("seen.mp4"))) == 12


def test_a_tip_that_is_not_found_has_no_numbers(cli):
    cv2.imwrite("empty.png", np.full((100, 100), 99, np.uint8))
    cli("track", "empty.png")
    assert [(row["found"], row["t0_x_px"], "t0_x_mm" in row) for row in rows_of("tips.csv")] == [("0", "", False)] * 2


def test_advice_names_only_the_hints_that_were_not_tried(cli):
    cv2.imwrite("blank.png", np.full((64, 64), 128, np.uint8))
    cli("track", "blank.png", "--entry", "bottom")
    assert "--tip X,Y" in cli.err and "adapt" in cli.err and "--entry" not in cli.err


def test_ctrl_c_keeps_the_new_rows_and_the_earlier_file(cli, video, tmp_path, monkeypatch):
    add = TipsTable.add

    def interrupted(table, frame, result):
        if frame.index == 4:
            raise KeyboardInterrupt
        add(table, frame, result)

    cli("track", video, "--frames", 2, "--overlay", "seen.mp4")
    monkeypatch.setattr(TipsTable, "add", interrupted)
    assert "tips.partial.csv" in cli("track", video, "--overlay", "seen.mp4", fails=True)
    assert [len(rows_of(name)) for name in ("tips.csv", "tips.partial.csv")] == [4, 8]
    assert [len(list(Source(name))) for name in ("seen.mp4", "seen.partial.mp4")] == [2, 4]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("track none.mp4", "none.mp4 does not exist"),
        ("track text.mp4", "text.mp4"),
        ("track text.png", "text.png"),
        ("track text.dcm", "text.dcm"),
        ("track empty", "no images"),
        ("track clip.mkv --out clip.mkv", "must differ"),
        ("track clip.mkv --entry up", "'up'"),
        ("track clip.mkv --mm-per-px 0", "mm_per_px"),
        ("track clip.mkv --mm-per-px abc", "abc"),
        ("track clip.mkv --overlay a.txt", ".mp4"),
        ("track clip.mkv --segmenter empty", "manifest.json"),
        ("track clip.mkv --entri top", "--entry"),
        ("evaluate nowhere", "nowhere"),
        ("evaluate push --env CartPole-v1", "CartPole"),
        ("evaluate push --set colour=1", "colour"),
        ("evaluate push --episodes 0", "--episodes"),
        ("train CathTrack-Phantom-v0 --out run --algo td3", "td3"),
        ("segmenter train empty", "no images"),
        ("testbed run bundled", "--config"),
        ("testbed run bundled --config text.png", "TOML"),
    ],
)
def test_a_mistake_gets_one_line_and_overwrites_nothing(cli, video, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    for name in ("tips.csv", "text.mp4", "text.png", "text.dcm"):
        (tmp_path / name).write_text("not what it seems")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert cause in cli(*arguments.split(), fails=True)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before
