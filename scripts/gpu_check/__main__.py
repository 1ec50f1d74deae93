"""`make gpu-check`: test Wavescope on this machine's GPU, measure its picks, and write sample runs.

With no GPU every step runs under Triton's interpreter, on tiny shapes. Each step is a process of its own,
with a time limit, and what it has found is saved whatever happens to the others.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
KERNELS = ("gemm", "grouped_gemm", "attention")
GPU_SECONDS = 460  # under eight minutes, with the start and the report
INTERPRETER_SECONDS = 1800
PREPARATION_SHARE = 0.3  # for the tests and for compiling, which run side by side since neither is timed
GRACE_S = 10  # a step is told to end this long before it is killed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(os.environ.get("OUT") or "gpu-check"))
    parser.add_argument("--wheels", type=Path, default=ROOT / "wheels")
    parser.add_argument("--seconds", type=float, help=f"the limit on it all; on a GPU, {GPU_SECONDS}")
    parser.add_argument("--steps", nargs="+", choices=("tests", *KERNELS), default=("tests", *KERNELS))
    arguments = parser.parse_args()
    started, out = time.monotonic(), arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        unpack_missing(arguments.wheels, Path(scratch, "site"))
        paths = [ROOT / "engine", Path(scratch, "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
        os.environ["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        os.environ["WAVESCOPE_DB"] = str(Path(scratch, "runs.duckdb"))
        found = subprocess.run(
            [sys.executable, HERE / "steps.py", "device"], stdout=subprocess.PIPE, text=True
        )
        if found.returncode:
            return 2
        report = Report(out, json.loads(found.stdout))
        seconds = arguments.seconds or (GPU_SECONDS if report.on_gpu else INTERPRETER_SECONDS)
        run_steps(report, arguments.steps, started + seconds, Path(scratch))
    print(f"{report.text()}\nTook {time.monotonic() - started:.0f} s. The files are in {out}.")
    return int(any(step["outcome"] != "done" for step in report.steps.values()))


def unpack_missing(wheels: Path, site: Path) -> None:
    """What this Python already has is left alone, and nothing is installed into it."""
    for wheel in sorted(wheels.glob("*.whl")):
        try:
            metadata.version(wheel.name.partition("-")[0])
        except metadata.PackageNotFoundError:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)


class Report:
    def __init__(self, out: Path, device: dict[str, Any]) -> None:
        self.out = out
        self.device = device
        self.on_gpu = device["backend"] == "cuda"
        self.steps: dict[str, dict[str, Any]] = {}
        (out / "log.txt").write_text("")
        print(f"Checking on {device['name']}, with {device['versions']}", flush=True)

    def add(self, name: str, step: dict[str, Any], log: str) -> None:
        self.steps[name] = step
        (self.out / "report.json").write_text(json.dumps({"device": self.device, "steps": self.steps}))
        with (self.out / "log.txt").open("a") as file:
            file.write(f"===== {name}\n{log}\n")
        print(f"{name}: {step['outcome']} after {step['seconds']:.0f} s", flush=True)
        if step["outcome"] != "done":
            print(*log.splitlines()[-25:], sep="\n", flush=True)

    def text(self) -> str:
        lines = [
            "\n| Kernel | Held-out shapes | Share of the best | Over the default config "
            "| Over the best single config | Over the library at its best |\n" + "|---" * 6 + "|"
        ]
        for name, step in self.steps.items():
            if scores := step.get("scores"):
                gains = [scores[rival] for rival in ("over_default", "over_best_single", "over_library")]
                cells = [f"{gain:.2f}x" if gain else "did not run" for gain in gains]
                lines.append(
                    f"| {name} | {scores['shapes']} | {scores['share_of_best']:.1%} | {' | '.join(cells)} |"
                )
        if not self.on_gpu:
            lines.append("\nTriton's interpreter ran this. The figures and bundles say nothing of a GPU.")
        return "\n".join(lines)


def run_steps(report: Report, names: list[str], deadline: float, scratch: Path) -> None:
    os.environ["TRITON_INTERPRET"] = str(int(not report.on_gpu))
    kernels = [name for name in KERNELS if name in names]
    seconds = (deadline - time.monotonic()) * (PREPARATION_SHARE if kernels else 1)
    commands = {
        "tests": ["-m", "pytest", "-q", "-p", "no:cacheprovider", str(ROOT / "tests" / "gpu")]
        * ("tests" in names),
        "compile": [str(HERE / "steps.py"), "compile", *kernels] * (report.on_gpu and bool(kernels)),
    }
    for step in [Step(name, command, seconds, scratch) for name, command in commands.items() if command]:
        step.finish(report)
    for index, name in enumerate(kernels):
        seconds = (deadline - time.monotonic()) / (len(kernels) - index)
        words = [
            "measure",
            name,
            str(time.time() + seconds - GRACE_S),
            str(report.out),
            str(scratch / f"{name}.json"),
        ]
        Step(name, [str(HERE / "steps.py"), *words], seconds, scratch).finish(report)
        if report.steps[name]["outcome"] != "done":
            subprocess.run([sys.executable, HERE / "steps.py", "bundle", report.out])


class Step:
    """A Python process. What it has written to NAME.json in `scratch` goes into the report."""

    def __init__(self, name: str, words: list[str], seconds: float, scratch: Path) -> None:
        self._name = name
        self._scratch = scratch
        self._started = time.monotonic()
        self._seconds = seconds
        with (scratch / f"{name}.log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, *words], stdout=log, stderr=log, cwd=ROOT, start_new_session=True
            )

    def finish(self, report: Report) -> None:
        try:
            code = self._process.wait(max(self._started + self._seconds - time.monotonic(), 0))
            outcome = "failed" if code else "done"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        saved = self._scratch / f"{self._name}.json"
        found = json.loads(saved.read_text()) if saved.exists() else {}
        step = {"outcome": outcome, "seconds": time.monotonic() - self._started, **found}
        report.add(self._name, step, (self._scratch / f"{self._name}.log").read_text(errors="replace"))


if __name__ == "__main__":
    sys.exit(main())
