"""Run the real command."""

import json
import subprocess
import sys


def wavescope(*args, status=0, **options):
    command = [sys.executable, "-m", "wavescope", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def wavescope_json(*args, **options):
    return json.loads(wavescope(*args, "--json", **options).stdout)
