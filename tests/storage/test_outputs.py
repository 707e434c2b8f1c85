"""No command replaces an input or a file that it did not write, and a failed write loses nothing."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from cathgym import UserError
from cathgym.storage.folders import filling, locked, locked_file
from cathgym.storage.output import write_whole
from cathgym.trackers.io.sources import Source
from cathgym.trackers.io.writers import filming

ROOT = Path(__file__).parents[2]
NOISE = np.random.default_rng(0).integers(256, size=(12, 96, 96, 3), dtype=np.uint8)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def full_disk(spare_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (spare_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "fr").mkdir()
    for number in range(6):
        cv2.imwrite(str(tmp_path / f"fr/{number}.png"), NOISE[number])
    writer = cv2.VideoWriter(str(tmp_path / "other.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 10, (96, 96))
    writer.write(NOISE[0])
    writer.release()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("track fr --overlay fr/5.png", "is an input"),
        ("track fr --overlay linked.png", "is an input"),
        ("track fr --overlay twin.png", "is an input"),
        ("track fr --out fr/5.png", "is an input"),
        ("track fr --out other.mp4", "not this command's"),
        ("track fr --overlay other.mp4", "not this command's"),
        ("track fr --out labels.csv", "not this command's"),
        ("track fr --out a.mp4 --overlay a.mp4", "must differ"),
        ("track fr --out fr", "is a folder"),
        ("scenario show phantom --out fr/0.png", "not this command's"),
        ("scenario import fr/0.png --mm-per-px 1 --out twin.png", "exists"),
        ("noise fit --out labels.csv", "exists"),
        ("demo push --observation true --engine rod --out mine", "not this command's"),
        ("evaluate push --observation true --engine rod --out mine", "would be overwritten"),
        ("study push --out mine", "not empty"),
        ("train CathTrack-Phantom-v0 --out mine", "not from this command"),
        ("train CathTrack-Phantom-v0 --out mine --seeds 2", "not empty"),
        ("train CathTrack-Phantom-v0 --out labels.csv", "is a file"),
        ("segmenter label fr --out fr", "not empty"),
        ("segmenter adapt fr --out fr", "not empty"),
    ],
)
def test_a_users_file_is_never_replaced(cli, tmp_path, frames, command, cause):
    Path("linked.png").symlink_to("fr/5.png")
    os.link("fr/5.png", "twin.png")
    Path("labels.csv").write_text("frame,device,x_px,y_px\n")
    Path("mine").mkdir()
    for name in ("demo.mp4", "report.html", "checkpoint.pt"):
        shutil.copy("other.mp4", f"mine/{name}")
    before = contents(tmp_path)
    assert cause in cli(*command.split(), fails=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv", ".webm", ".gif", ".png", ".JPG"])
def test_track_replaces_its_own_output_unless_that_is_the_input(cli, frames, suffix):
    seen = Path(f"seen{suffix}")
    seen.touch()  # as mktemp leaves it
    for count in (2, 3):
        cli("track", "fr", "--out", "fr/tips.csv", "--overlay", seen, "--frames", count)
    is_still = suffix in (".png", ".JPG")
    if is_still:
        Image.open(seen).verify()
    source = Source(seen)
    assert len(list(source)) == (1 if is_still else 3) and "cut short" not in "".join(source.notes)
    assert len(Path("fr/tips.csv").read_text().splitlines()) == 1 + 2 * 3
    assert "is an input" in cli("track", seen, "--overlay", seen, fails=True)


def test_an_unfinished_output_spares_the_files_named_like_it(cli, tmp_path, frames):
    cli("track", "fr", "--out", "run.csv", "--overlay", "run.mp4")
    shutil.copy("run.mp4", "run.partial.mp4")
    Path("run.partial.csv").write_text("mine")
    before = {name: Path(name).read_bytes() for name in ("run.partial.mp4", "run.partial.csv")}
    cli("track", "run.partial.mp4", "--out", "run.csv", "--overlay", "run.mp4")
    with pytest.raises(KeyboardInterrupt), filming(Path("run.mp4"), "tracking overlay", ["run.partial.mp4"]) as movie:
        movie.add(NOISE[0], 0)
        raise KeyboardInterrupt
    assert {name: Path(name).read_bytes() for name in before} == before and Path("run.partial-2.mp4").is_file()


def test_show_draws_beside_the_picture_that_the_scenario_came_from(cli, frames):
    picture = cv2.line(np.zeros((200, 200), np.uint8), (100, 199), (100, 100), 255, 14)
    for end in ((30, 20), (170, 20)):
        cv2.line(picture, (100, 100), end, 255, 10)
    cv2.imwrite("mine.png", picture)
    cli("scenario", "import", "mine.png", "--mm-per-px", 1, "--out", "mine.toml")
    for _ in range(2):
        assert "wrote mine-2.png" in cli("scenario", "show", "mine.toml")
    assert np.array_equal(cv2.imread("mine.png", cv2.IMREAD_GRAYSCALE), picture)
    assert "not this command's" in cli("track", "fr", "--overlay", "mine-2.png", fails=True)
    for name in ("plot.pdf", "plot.svg"):
        assert cli("scenario", "show", "mine.toml", "--out", name) == cli(
            "scenario", "show", "mine.toml", "--out", name
        )


@pytest.mark.parametrize("overlay", ["o.mp4", "o.avi", "o.mkv", "o.gif", "o.png"])
def test_a_full_disk_keeps_the_earlier_overlay(cli, tmp_path, frames, overlay):
    cli("track", "fr", "--overlay", overlay)
    before = contents(tmp_path)
    with full_disk(Path(overlay).stat().st_size // 2):
        assert f"cannot write {overlay}" in cli("track", "fr", "--overlay", overlay, fails=True)
    Path("tips.partial.csv").unlink()
    assert contents(tmp_path) == before


def test_a_video_is_checked_even_if_the_disk_has_room_again(tmp_path, capfd):
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_WARNING)
    missing = pytest.raises(UserError, match="frames are missing")
    with missing, filming(tmp_path / "o.avi", "test") as movie, full_disk(20_000):
        for number in range(200):
            movie.add(NOISE[number % 12], number)
    assert not contents(tmp_path) and not capfd.readouterr().err


def test_a_full_disk_leaves_whole_rows(cli, frames):
    with full_disk(300):
        assert "cannot write tips.csv" in cli("track", "fr", fails=True)
    rows = Path("tips.csv").read_text()
    assert rows.endswith("\n") and 1 < rows.count("\n") < 13


@pytest.mark.parametrize("spare_bytes", [130, 100_000])  # for TensorBoard's log to fail, and the checkpoint
def test_training_on_a_full_disk_says_so_and_then_resumes(cli, spare_bytes):
    command = ("train", "CathTrack-Phantom-v0", "--out", "run", "--steps", 16, "--episodes", 0, "--workers", 1)
    with full_disk(spare_bytes):
        assert "cannot write run" in cli(*command, fails=True)
    assert "wrote run" in cli(*command)


@pytest.mark.parametrize(
    "command",
    [
        "train CathTrack-Phantom-v0 --out run",
        "train CathTrack-Phantom-v0 --out run --seeds 2",
        "study push --out run",
        "evaluate push --observation true --engine rod --out run",
        "demo push --observation true --engine rod --out run",
        "segmenter label fr --out run",
        "segmenter adapt fr --out run",
        "track fr --out tips.csv",
    ],
)
def test_an_output_serves_one_command_at_a_time(cli, frames, command):
    with locked(Path("run")), locked_file(Path("tips.csv")):
        assert "in use" in cli(*command.split(), fails=True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("killed_at", "wanted"), [(2, "old"), (4, "new")])
def test_a_kill_frees_the_lock_and_leaves_one_whole_set_of_files(tmp_path, killed_at, wanted):
    for name in "ab":
        (tmp_path / name).write_text("old")
    if not (child := os.fork()):
        replace, calls = Path.replace, iter(range(1, 9))
        Path.replace = lambda *names: os._exit(0) if next(calls) == killed_at else replace(*names)
        with locked(tmp_path), filling(tmp_path) as draft:
            for name in "ab":
                write_whole(draft / name, "new")
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    with locked(tmp_path):
        assert [(tmp_path / name).read_text() for name in "ab"] == [wanted] * 2


def test_a_read_only_install_and_home_still_compile_and_plot(tmp_path):
    """A file where each cache folder would go stops root too."""
    for package in ("cathgym", "trackers", "scenarios"):
        place = tmp_path / "cathgym" / ("" if package == "cathgym" else package)
        shutil.copytree(ROOT / package, place, ignore=shutil.ignore_patterns("__pycache__", "bundled"))
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "MPL"))}
    script = "import numba, cathgym.envs.task, matplotlib; print(cathgym.__file__, matplotlib.get_cachedir())"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=kept | {"HOME": str(tmp_path / "home")}, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    module, cache = map(Path, done.stdout.decode().split())
    assert module.is_relative_to(tmp_path) and not cache.exists()
