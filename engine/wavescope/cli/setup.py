from wavescope.cli.common import Json
from wavescope.cli.output import print_json, say


def command(as_json: Json = False) -> None:
    """Install the Calyx compiler and its primitives in Wavescope's own folder (or WAVESCOPE_TOOLS)."""
    from wavescope.calyx.toolchain import install as toolchain

    fresh = toolchain.install()
    tools = toolchain.survey()
    if as_json:
        found = {tool.name: tool.found for tool in tools}
        print_json({"installed": fresh, "folder": str(toolchain.tools_folder()), "tools": found})
        return
    say(f"Calyx {toolchain.RELEASE} is {'now' if fresh else 'already'} in {toolchain.tools_folder()}.")
    for tool in tools:
        say(f"{tool.name}: {tool.found or f'missing. {tool.remedy}'}")
