"""The import directions of docs/architecture.md, and the size of modules."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import wavescope

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts): path
    for top in ("engine", "app")
    for path in (ROOT / top).rglob("*.py")
}
ENGINES = ("wavescope.tuning", "wavescope.variants", "wavescope.cycles", "wavescope.calyx")
PAGES = ("overview", "landscape", "variants", "cycles", "compare")
HEAVY = ("torch", "triton", "llvmlite", "transformers", "ray")

FORBIDDEN = {
    "wavescope": ("wavescope_app", "streamlit", "plotly"),
    "wavescope.store": (*ENGINES, "wavescope.kernels", "wavescope.jobs", "wavescope.cli"),
    "wavescope.jobs": (*ENGINES, "wavescope.kernels", "wavescope.cli"),
    "wavescope.kernels": (*ENGINES, "wavescope.store", "wavescope.jobs", "wavescope.cli"),
    "wavescope.tuning": ("wavescope.cycles", "wavescope.variants", "wavescope.cli"),
    "wavescope.cycles": ("wavescope.tuning", "wavescope.variants", "wavescope.kernels", "wavescope.cli"),
    "wavescope.variants": ("wavescope.cycles", "wavescope.cli"),
    "wavescope_app": ("wavescope.cli", *HEAVY),
    "wavescope_app.common": tuple(f"wavescope_app.{page}" for page in PAGES),
    **{f"wavescope_app.{page}.figures": ("streamlit", "wavescope.store") for page in PAGES[1:4]},
}


def within(name, packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = [(module, name) for module, path in SOURCES.items() for name in imports_of(path)]


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_go_one_way(package):
    inside = [(module, name) for module, name in IMPORTS if within(module, [package])]
    assert inside
    assert [(module, name) for module, name in inside if within(name, FORBIDDEN[package])] == []


def test_only_the_store_opens_duckdb():
    assert {module.rpartition(".")[0] for module, name in IMPORTS if within(name, ["duckdb"])} == {
        "wavescope.store"
    }


def test_modules_stay_under_400_lines():
    assert [module for module, path in SOURCES.items() if len(path.read_text().splitlines()) > 400] == []


def test_help_imports_nothing_heavy():
    script = "import sys, wavescope.cli.main as m; m.build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) & {*HEAVY, "pandas", "duckdb", "streamlit"} == set()


def test_starting_or_listing_runs_imports_no_table_library():
    script = "import sys, wavescope.jobs.execution as e; e.current_runs(e.Store()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) & {*HEAVY, "pandas", "pyarrow"} == set()


def test_functions_stay_within_40_lines():
    trees = {module: ast.parse(path.read_text()) for module, path in SOURCES.items()}
    functions = [
        (m, n) for m, tree in trees.items() for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)
    ]
    assert [(m, n.name) for m, n in functions if n.end_lineno - n.body[0].lineno >= 40] == []


def test_the_public_api_is_what_the_manual_lists():
    manual = (ROOT / "docs" / "python.md").read_text()
    assert wavescope.__all__
    for name in wavescope.__all__:
        assert getattr(wavescope, name)
        assert f"`{name}" in manual
