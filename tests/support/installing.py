"""Install Wavescope outside the checkout, as a user would, but with this environment's dependencies."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def install(requirement, folder):
    """Make an environment in `folder` and return its `wavescope` program."""
    venv.create(folder)
    python = folder / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", requirement],
        check=True,
    )
    # A plain path: the editable install's own link to the checkout is not followed.
    [site] = folder.glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = "import wavescope.resources as r, wavescope_app as a; print(r.DATA, a.__file__, sep='\\n')"
    paths = subprocess.check_output([python, "-c", where], cwd=folder, text=True).splitlines()
    assert all(Path(path).is_relative_to(site) for path in paths)
    return folder / "bin" / "wavescope"


def install_wheel(folder):
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", folder, ROOT]
    subprocess.run(build, check=True)
    [wheel] = folder.glob("*.whl")
    return install(wheel, folder / "venv")
