import json
import os
import shutil

import pytest

from support.calyx import TRIPLE, compiler, design_of, harness_of
from support.cli import wavescope, wavescope_json
from wavescope.calyx.errors import ToolchainError
from wavescope.calyx.profiling.builds import check_build, profile_build
from wavescope.calyx.toolchain import install as toolchain
from wavescope.calyx.toolchain.passes import Passes


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_setup_builds_once_into_its_own_folder_and_keeps_cargo_from_the_users_library(tmp_path, monkeypatch):
    real, log = compiler(), tmp_path / "log"
    packages = json.dumps(
        {"packages": [{"name": "calyx-stdlib", "manifest_path": f"{real.library}/Cargo.toml"}]}
    )
    cargo = f"""echo "$1 $CALYX_PRIMITIVES_DIR" >> {log}
if [ $1 = install ]; then mkdir $7/bin; ln -s {real.executable} $7/bin/calyx; else echo '{packages}'; fi"""
    script(tmp_path / "bin/cargo", cargo)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")
    monkeypatch.setenv("WAVESCOPE_TOOLS", str(tmp_path / "tools"))
    assert toolchain.survey()[0].found is None
    with pytest.raises(ToolchainError, match="wavescope setup"):
        toolchain.find_compiler()
    assert wavescope_json("setup", "--no-fpga")["installed"] is True
    assert "already" in wavescope("setup", "--no-fpga").stdout
    calls = [line.split() for line in log.read_text().splitlines()]
    assert [verb for verb, _ in calls] == ["install", "metadata"]
    assert all(folder.startswith(str(tmp_path / "tools")) for _, folder in calls)
    assert toolchain.find_compiler().library == tmp_path / "tools/calyx-0.7.1"


def test_a_newer_compiler_on_the_path_is_preferred_and_keeps_its_default_passes(tmp_path, monkeypatch):
    """The stand-in has a newer compiler's layout and pass list, and spares probes as `@protected` would."""
    real = compiler()
    body = f"""if [ $1 = pass-help ]; then echo '- profiler-instrumentation: probes'; fi
echo "$@" >> {tmp_path}/log
if grep -q @protected program.futil; then set -- "$@" -d dead-assign-removal; fi
exec {real.executable} "$@" """
    script(tmp_path / "checkout/target/debug/calyx", body)
    shutil.copytree(real.library / "primitives", tmp_path / "checkout/primitives")
    monkeypatch.setenv("PATH", f"{tmp_path}/checkout/target/debug:{os.environ['PATH']}")
    found = toolchain.find_compiler()
    assert found.newer
    assert found.library == tmp_path / "checkout"
    build = check_build(design_of(TRIPLE), Passes(), harness_of({"m": (5, 0)}))
    (tmp_path / "log").write_text("")
    assert profile_build(build, tmp_path / "petal").probes_are_neutral
    assert " -d " not in (tmp_path / "log").read_text()
