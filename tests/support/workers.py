"""A worker that does as each piece says, for the executors' tests."""

import os
import signal
import subprocess
import time
from pathlib import Path

from wavescope.errors import WavescopeError
from wavescope.executor import FatalWorkerError


class Obedient:
    def __init__(self, device_from=None):
        self._device = os.environ.get(device_from) if device_from else "same"

    def facts(self):
        return {"device": self._device}

    def __call__(self, piece):
        if isinstance(piece, Path) and not piece.exists():
            piece.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        match piece:
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(600)
            case "spin":  # as native code does, it lets no other thread run
                subprocess.Popen(["sh", "-c", "sleep 600 & sleep 600"])
                sum(range(10**15))
            case "spoil":
                raise FatalWorkerError("illegal memory access")
            case "refuse":
                raise WavescopeError("No such kernel.")
            case "bug":
                raise KeyError("oops")
            case "node":
                time.sleep(0.2)
                return os.environ["NODE"]
            case int():
                return piece * piece
        return "survived"
