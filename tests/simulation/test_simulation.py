"""A quick slice of the simulation. `make test-simulation` runs it at length."""

import subprocess
import sys
from pathlib import Path


def simulation(*arguments):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def test_every_operation_keeps_the_invariants_under_faults():
    report = simulation("sweep", "--faults", "400")
    assert "Operations never asked for: none" in report, "give a new operation a step in people.py"


def test_the_faults_of_the_first_release_stay_mended():
    assert "absent" in simulation("known", "--mended")


def test_a_seed_tells_the_same_story_every_time():
    story = simulation("story", "5")
    assert "FAULT" in story
    assert simulation("story", "5") == story
