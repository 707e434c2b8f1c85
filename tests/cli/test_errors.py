"""A user's mistake, and a fault of ours."""

from cathgym import __version__
from cathgym.cli import OUR_FAULT, USER_MISTAKE, run


def test_our_own_value_error_is_not_blamed_on_the_user(capsys, monkeypatch):
    monkeypatch.setattr("cathgym.scenarios.load_scenario", int)
    assert run(["scenario", "show", "phantom"]) == OUR_FAULT
    (said,) = capsys.readouterr().err.splitlines()
    assert "fault in CathTrack" in said and "--debug" in said


def test_debug_shows_the_traceback_wherever_it_stands(capsys):
    for words in (["--debug", "scenario", "show", "nowhere"], ["scenario", "show", "nowhere", "--debug"]):
        assert run(words) == USER_MISTAKE
        assert "Traceback" in capsys.readouterr().err


def test_version(cli):
    assert cli("--version") == f"cathgym {__version__}\n"
