"""The bounds in pyproject.toml, and the pins in requirements.txt."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
ENVIRONMENTS = {
    "vLLM 0.36": {"torch": "2.14", "triton": "3.8", "lark": "1.2.2", "llvmlite": "0.47", "numpy": "2.3.5"},
    "SGLang 1.0.1": {"torch": "2.15", "transformers": "5.19", "llvmlite": "0.47"},
    "a GPU image": {"torch": "2.11", "triton": "3.6", "transformers": "5.17", "numpy": "2.5.2"},
}


def bounds(*lists):
    return {r.name: r.specifier for texts in lists for r in map(Requirement, texts) if r.name != "wavescope"}


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_the_bounds_admit_what_users_have(name):
    ours = bounds(PROJECT["dependencies"], EXTRAS["transformers"])
    assert {package: v for package, v in ENVIRONMENTS[name].items() if v not in ours[package]} == {}


def test_every_dependency_is_pinned_inside_its_bounds():
    *lines, project = (ROOT / "requirements.txt").read_text().splitlines()[1:]
    pins = [Requirement(line) for line in lines]
    assert project == "."
    assert [str(pin) for pin in pins if pin.url or [s.operator for s in pin.specifier] != ["=="]] == []
    pinned = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    ours = bounds(PROJECT["dependencies"], *EXTRAS.values())
    assert [name for name in ours if pinned.get(name, "0") not in ours[name]] == [], "run `make requirements`"
