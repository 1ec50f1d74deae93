from dataclasses import asdict

from wavescope.cli.common import Db, Json, open_store
from wavescope.cli.output import print_json, print_table
from wavescope.errors import WavescopeError


def command(db: Db = None, as_json: Json = False) -> None:
    """Say what is installed, and how to get the rest."""
    from wavescope.calyx.toolchain.install import Tool
    from wavescope.capabilities import CAPABILITY_COLUMNS, capabilities, capability_row

    store = open_store(db)
    try:
        database = Tool("Database", f"{store.path}, {len(store.runs())} runs", "")
    except WavescopeError as error:
        database = Tool("Database", None, str(error))
    tools = [database, *capabilities()]
    if as_json:
        print_json({"tools": [asdict(tool) for tool in tools]})
    else:
        print_table(CAPABILITY_COLUMNS, map(capability_row, tools))
