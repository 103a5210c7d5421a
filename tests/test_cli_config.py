"""The commands follow a muntin.toml."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parent.parent / "examples" / "long_run.json"


def muntin(folder, settings, *arguments):
    (folder / "muntin.toml").write_text(settings)
    command = [sys.executable, "-m", "muntin.cli", *arguments, "--config", "muntin.toml", "--json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_fit_takes_its_budget_from_the_file(tmp_path):
    done = muntin(tmp_path, "reply_reserve = 1000\n[models.gpt-4o]\nwindow = 7000", "fit", RUN)
    assert json.loads(done.stdout)["report"]["budget"] == 6_000


def test_replay_follows_the_policy(tmp_path):
    runs = (muntin(tmp_path, settings, "replay", RUN, "--budget", "90000") for settings in ("", "trigger = 0.1"))
    assert [json.loads(done.stdout)["compactions"] > 0 for done in runs] == [False, True]


@pytest.mark.parametrize("command", ["fit", "replay"])
def test_a_fault_in_the_file_is_one_line(tmp_path, command):
    done = muntin(tmp_path, "triger = 0.5", command, RUN, "--budget", "8000")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "did you mean trigger?" in done.stderr
