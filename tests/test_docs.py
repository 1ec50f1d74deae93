"""The manual's examples run, and it agrees with the product."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from wavescope.cli.main import build_app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=name_of)
def test_examples_run_in_order_in_an_empty_folder(page, tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for number, (language, code) in enumerate(EXAMPLE.findall(page.read_text())):
        script = tmp_path / f"example_{number}.{'sh' if language == 'sh' else 'py'}"
        script.write_text(code)
        command = ["bash", "-eu", script] if language == "sh" else [sys.executable, script]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            file = page.parent / target if target else page
            assert file.exists(), f"{name_of(page)} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{name_of(page)} links to {target}#{anchor}"


def test_the_reference_has_every_verb_and_option():
    reference = (ROOT / "docs" / "cli.md").read_text()
    for verb, command in typer.main.get_command(build_app()).commands.items():
        assert f"`wavescope {verb}" in reference
        for option in (param.opts for param in command.params if param.opts[0].startswith("-")):
            assert any(re.search(rf"{spelling}\b", reference) for spelling in option), f"{verb} {option}"


def test_commands_that_are_only_shown_use_real_options():
    verbs = typer.main.get_command(build_app()).commands
    for page in PAGES:
        for verb, rest in re.findall(
            r"(?:^\$ |&& |`)wavescope ([a-z][\w-]*)([^`#|&\n]*)", page.read_text(), re.MULTILINE
        ):
            known = {name for param in verbs[verb].params for name in (*param.opts, *param.secondary_opts)}
            assert set(re.findall(r" (--?[a-z][\w-]*)", rest)) <= known | {"--help"}, (
                f"{name_of(page)}: {verb}{rest}"
            )


def test_every_table_is_documented(store):
    manual = "".join(page.read_text() for page in PAGES)
    with store.read() as db:
        assert [table for table in db.tables() if f"`{table}`" not in manual] == []
