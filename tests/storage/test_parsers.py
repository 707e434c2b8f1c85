"""Damaged input is either read or refused with a UserError, which the command line turns into one line."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cathgym import Calibration, UserError
from cathgym.agents.policies import PolicyManifest
from cathgym.envs.noise import load_noise
from cathgym.scenarios import load_scenario
from cathgym.scenarios.importers.centrelines import read_curves
from cathgym.scenarios.importers.proposal import propose_scenario
from cathgym.storage.csv import read_table
from cathgym.testbed.config import read_config

SAMPLES = Path(__file__).parent.parent / "formats"
SLICER = """{"markups": [{"controlPoints": [{"position": [0, 0, 0]}, {"position": [0, 90, 0]}],
"measurements": [{"name": "Radius", "controlPointValues": [4, 3]}]}]}"""
SWC = "1 0 0 0 0 5 -1\n2 0 0 90 0 5 1\n3 0 40 130 0 3 2\n4 0 -40 130 0 3 2\n"
PARSERS = {
    "a.toml": ((SAMPLES / "scenario-1.toml").read_text(), load_scenario),
    "b.toml": ((SAMPLES / "noise-1.toml").read_text(), load_noise),
    "c.toml": ((SAMPLES / "calibration-1.toml").read_text(), Calibration.of),
    "d.toml": ((SAMPLES / "testbed-1.toml").read_text(), read_config),
    "manifest.json": (
        (SAMPLES / "policy-1/manifest.json").read_text(),
        lambda p: PolicyManifest.read(p.parent),
    ),
    "e.swc": (SWC, lambda p: propose_scenario("s", read_curves(p))),
    "f.mrk.json": (SLICER, lambda p: propose_scenario("s", read_curves(p))),
    "g.csv": ("x,y\n1,2\n3,4\n", lambda p: [row.number("y") for row in read_table(p, ["x", "y"])]),
}
TOKENS = st.sampled_from(["", "0", "-", "9", "1e99", "nan", '"', "\n", ",", "[]", "null", " 4", "\0", "é"])


@pytest.mark.parametrize("name", PARSERS)
def test_damage_never_crashes_a_parser(name, tmp_path):
    text, parse = PARSERS[name]
    (tmp_path / name).write_text(text)
    assert parse(tmp_path / name)

    @given(st.lists(st.tuples(st.integers(0, len(text)), st.integers(0, 3), TOKENS), min_size=1, max_size=3))
    def damage(edits):
        damaged = text
        for at, length, token in edits:
            damaged = damaged[:at] + token + damaged[at + length :]
        (tmp_path / name).write_text(damaged, encoding="utf-8")
        with suppress(UserError):
            parse(tmp_path / name)

    damage()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffX Px;Y-px\r\n1,5;2\r\n;\r\n",
        "Landmarks\n\ny_px\tx_px\tnote\n2\t1.5\tleft\n",
        '"x_px", "y_px"\n"1,5", 2\n',
    ],
)
def test_tables_read_the_same_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert [(row.number("x_px"), row.number("y_px")) for row in read_table(tmp_path / "t.csv", ["x_px", "y_px"])] == [
        (1.5, 2)
    ]


def test_an_ambiguous_number_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("x;y\n1,234;2\n")
    with pytest.raises(ValueError, match=r"line 2.*1,234"):
        read_table(tmp_path / "t.csv", ["x", "y"])[0].number("x")
