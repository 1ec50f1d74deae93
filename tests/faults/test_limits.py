"""Input past a limit is refused within caps on memory, disk and time."""

import json
import os
import re
import subprocess
import sys

import pytest

from support.past_limits import CASES

# The cap counts what allocators and thread pools reserve, which would otherwise grow with the machine.
LEAN = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "2", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    env = os.environ | LEAN | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "support.past_limits"]
    done = subprocess.run(command, cwd=tmp_path_factory.mktemp("limits"), env=env, stdout=subprocess.PIPE)
    return {name: rest for name, *rest in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize("name", CASES)
def test_refused(outcomes, name):
    assert name in outcomes, "this input, or an earlier one, ended the process"
    refusal, otherwise = outcomes[name]
    assert refusal, otherwise
    assert re.search(CASES[name][1], refusal)
