from typing import Annotated

import typer

from wavescope.cli.common import Json
from wavescope.cli.output import print_json, say

Fpga = Annotated[
    bool | None,
    typer.Option(
        "--fpga/--no-fpga",
        help="Insist on Yosys and nextpnr, or skip them. Default: try, and warn on failure.",
    ),
]


def command(fpga: Fpga = None, as_json: Json = False) -> None:
    """Install the Calyx compiler, Yosys and nextpnr in Wavescope's own folder (or WAVESCOPE_TOOLS)."""
    from wavescope.calyx.errors import ToolchainError
    from wavescope.calyx.fpga import tools as fpga_tools
    from wavescope.calyx.toolchain import install as toolchain

    fresh = toolchain.install()
    try:
        fresh_fpga = fpga is not False and fpga_tools.install()
    except ToolchainError as error:
        if fpga:
            raise
        fresh_fpga = False
        say(f"Warning: {error}\nEverything but --fpga works without this.", err=True)
    tools = [*toolchain.survey(), *fpga_tools.survey()]
    if as_json:
        installed = {"installed": fresh, "installed_fpga": fresh_fpga}
        found = {tool.name: tool.found for tool in tools}
        print_json({**installed, "folder": str(toolchain.tools_folder()), "tools": found})
        return
    say(f"Calyx {toolchain.RELEASE} is {'now' if fresh else 'already'} in {toolchain.tools_folder()}.")
    for tool in tools:
        say(f"{tool.name}: {tool.found or f'missing. {tool.remedy}'}")
