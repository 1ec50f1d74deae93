"""The folders and import directions of docs/architecture.md, and the size of modules."""

import ast
import re
import subprocess
import sys
from collections import Counter, namedtuple
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import wavescope

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT / top).with_suffix("").parts).removesuffix(".__init__"): path
    for top in ("engine", "app")
    for path in (ROOT / top).rglob("*.py")
}
TREES = {module: ast.parse(path.read_text()) for module, path in SOURCES.items()}
NODES = [(module, node) for module, tree in TREES.items() for node in ast.walk(tree)]

ENGINES = TUNING, VARIANTS, CYCLES, CALYX = [
    f"wavescope.{name}" for name in ("tuning", "variants", "cycles", "calyx")
]
STORE, JOBS, KERNELS, CLI = (f"wavescope.{name}" for name in ("store", "jobs", "kernels", "cli"))
APP = "wavescope_app"
PAGES = [f"{APP}.{name}" for name in ("landscape", "variants", "cycles", "overview", "compare")]
HEAVY = ("torch", "triton", "llvmlite", "transformers", "ray")
MAX_MODULES = 16

FORBIDDEN = {
    "wavescope": (APP, "streamlit", "plotly"),
    "wavescope.files": (*ENGINES, KERNELS, STORE, JOBS, CLI),
    STORE: (*ENGINES, KERNELS, JOBS, CLI),
    JOBS: (*ENGINES, KERNELS, CLI),
    KERNELS: (*ENGINES, STORE, JOBS, CLI),
    TUNING: (VARIANTS, CYCLES, CALYX, CLI),
    VARIANTS: (CYCLES, CALYX, CLI),
    CYCLES: (CALYX, TUNING, VARIANTS, KERNELS, CLI),
    CALYX: (TUNING, VARIANTS, KERNELS, CLI),
    APP: (CLI, KERNELS, *HEAVY),
    f"{APP}.common": PAGES,
    f"{APP}.reports": ("streamlit",),
    **{f"{page}.figures": ("streamlit", STORE) for page in PAGES[:3]},
}


def within(name, packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def imported_by(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return []


# Those inside functions, and those for type checking alone, count too.
IMPORTS = [(module, name) for module, node in NODES for name in imported_by(node)]
GRAPH = {module: set() for module in SOURCES}
for importer, imported in IMPORTS:
    if within(imported, ["wavescope", APP]):
        GRAPH[importer].add(imported if imported in SOURCES else imported.rpartition(".")[0])


def imports_between(importers, packages):
    inside = [(module, name) for module, name in IMPORTS if within(module, importers)]
    assert inside, f"there is no {importers}"
    return [(module, name) for module, name in inside if within(name, packages)]


def loaded_by(script):
    command = [sys.executable, "-c", f"{script}; import sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_go_one_way(package):
    assert imports_between([package], FORBIDDEN[package]) == []


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(SOURCES)


@pytest.mark.parametrize("engine", ENGINES)
def test_only_an_engines_run_folder_imports_the_store_and_jobs(engine):
    importers = {module for module, _ in imports_between([engine], [STORE, JOBS])}
    assert importers
    assert {module for module in importers if not within(module, [f"{engine}.run"])} == set()


def test_serving_from_a_plan_imports_nothing_of_the_search():
    reached = {module for module in SOURCES if within(module, [f"{VARIANTS}.runtime", f"{VARIANTS}.plan"])}
    reached.add(wavescope._HOMES["load_plan"])
    while more := set().union(*(GRAPH[module] for module in reached)) - reached:
        reached |= more
    assert {module for module in reached if within(module, [f"{VARIANTS}.search", STORE, JOBS])} == set()


@pytest.mark.parametrize("engine", ENGINES)
def test_the_app_imports_of_an_engine_only_its_face(engine):
    face = f"{engine}.run.face"
    assert [pair for pair in imports_between([APP], [engine]) if not within(pair[1], [face])] == []


def test_the_app_reads_no_untyped_summary():
    reads = [(m, n.lineno) for m, n in NODES if isinstance(n, ast.Attribute) and n.attr == "summary"]
    assert [(module, line) for module, line in reads if within(module, [APP])] == []


def test_the_app_holds_no_sql():
    sql = re.compile(r"\b(SELECT|FROM|WHERE|INSERT INTO|UPDATE|ORDER BY)\s|= \?")
    holders = {m for m, n in NODES if isinstance(n, ast.Constant) and sql.search(str(n.value))}
    assert f"{STORE}.session" in holders
    assert {module for module in holders if within(module, [APP])} == set()


def test_only_the_store_opens_duckdb():
    openers = imports_between(["wavescope", APP], ["duckdb"])
    assert {module.rpartition(".")[0] for module, _ in openers} == {STORE}


def test_programs_and_temporary_folders_are_made_only_where_they_are_cleared_up():
    starts = ("Popen", "run", "call", "check_call", "check_output")
    bare = {"os.system", "tempfile.TemporaryDirectory", *(f"subprocess.{name}" for name in starts)}
    names = [*IMPORTS, *((m, ast.unparse(n)) for m, n in NODES if isinstance(n, ast.Attribute))]
    assert {module for module, name in names if name in bare} == {"wavescope.processes", f"{JOBS}.launch"}


def test_private_names_of_other_libraries_are_only_in_the_adapters():
    stores = [n for _, n in NODES if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
    ours = {n.attr for n in stores if ast.unparse(n.value) == "self"}
    ours |= {n.name for _, n in NODES if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    # Public in spite of the underscore. The last is an operator that exported graphs hold.
    documented = {*dir(namedtuple("Any", "")), "_exit", "_unsafe_view"}
    foreign = [(module, name) for module, name in IMPORTS if not within(name, ["wavescope", APP])]
    names = [(module, part) for module, name in foreign for part in name.split(".")]
    names += [(module, node.attr) for module, node in NODES if isinstance(node, ast.Attribute)]
    private = {(m, name) for m, name in names if re.match("_[^_]", name) and name not in ours | documented}
    allowed = set()
    for adapter in re.findall(r"^\| `(\S+(?:\.py|/))` \|", architecture_section("Adapters"), re.MULTILINE):
        modules = {module for module, path in SOURCES.items() if f"/{adapter}" in path.as_posix()}
        assert modules, f"there is no {adapter}"
        allowed |= modules
    assert sorted((module, name) for module, name in private if module not in allowed) == []


def architecture_section(heading):
    page = (ROOT / "docs" / "architecture.md").read_text()
    return page.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_the_architecture_page_lists_exactly_the_folders_that_exist():
    listed, parents = set(), []
    for indent, name in re.findall(r"^( *)(\S+)/(?: |$)", architecture_section("Folders"), re.MULTILINE):
        parents[len(indent) // 2 :] = [name]
        listed.add("/".join(parents))
    folders = {path.parent.relative_to(ROOT).as_posix() for path in SOURCES.values()}
    assert {folder for folder in listed if folder.startswith(("engine/", "app/"))} == folders


def test_no_folder_hides_a_stage():
    sizes = Counter(path.parent for path in SOURCES.values() if not path.name.startswith("__"))
    del sizes[SOURCES[CLI].parent]  # one module a verb
    assert {folder: size for folder, size in sizes.items() if size > MAX_MODULES} == {}


def test_modules_stay_under_400_lines():
    assert [module for module, path in SOURCES.items() if len(path.read_text().splitlines()) > 400] == []


def test_functions_stay_within_40_lines():
    functions = [(module, node) for module, node in NODES if isinstance(node, ast.FunctionDef)]
    assert [(m, n.name) for m, n in functions if n.end_lineno - n.body[0].lineno >= 40] == []


def test_help_imports_nothing_heavy():
    loaded = loaded_by("import wavescope.cli.main as m; m.build_app()")
    assert loaded & {*HEAVY, "pandas", "duckdb", "streamlit"} == set()


def test_starting_or_listing_runs_imports_no_table_library():
    loaded = loaded_by("import wavescope.jobs.execution as e; e.current_runs(e.Store())")
    assert loaded & {*HEAVY, "pandas", "pyarrow"} == set()


def test_a_released_import_path_still_works():
    from wavescope.variants.api import Optimized, load_plan, optimize

    assert (load_plan, optimize) == (wavescope.load_plan, wavescope.optimize)
    assert optimize.__annotations__["return"] is Optimized


def test_the_public_api_is_what_the_manual_lists():
    manual = (ROOT / "docs" / "python.md").read_text()
    assert wavescope.__all__
    for name in wavescope.__all__:
        assert getattr(wavescope, name)
        assert f"`{name}" in manual
