import ipaddress
import os
import socket
import sys
import tomllib
from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from wavescope.cli.common import Db, open_store
from wavescope.cli.output import say
from wavescope.errors import WavescopeError
from wavescope.resources import STREAMLIT_CONFIG


def command(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to serve on.")] = 8501,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no login.")] = "127.0.0.1",
    allow_source: Annotated[
        bool, typer.Option("--allow-source", help="Run Calyx source and read paths even off loopback.")
    ] = False,
    db: Db = None,
) -> None:
    """Serve the dashboard."""
    from wavescope.store.samples import load_samples_once

    loopback = _check_address(host, port)
    store = open_store(db)
    try:
        load_samples_once(store)
    except WavescopeError:
        store.runs()  # a database that can only be read is still worth browsing
    os.environ["WAVESCOPE_DB"] = str(store.path)
    os.environ["WAVESCOPE_ALLOW_SOURCE"] = "1" if allow_source else ""
    # Given as flags, so that they hold in any folder and over the user's own Streamlit settings.
    settings = tomllib.loads(STREAMLIT_CONFIG.read_text(encoding="utf-8"))
    settings["server"] |= {"address": host, "port": port}
    settings["server"]["allowedHosts"] += [host] if loopback else ["*"]
    say(f"Serving {store.path}. Ctrl-C stops the dashboard; jobs go on.", err=True)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "wavescope_app", *_flags(settings)])


def _check_address(host: str, port: int) -> bool:
    """Refuse an address that cannot be served, and say whether it is loopback."""
    try:
        # It never listens: a script that waits for the port would take that for the dashboard.
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
            return ipaddress.ip_address(probe.getsockname()[0]).is_loopback
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise WavescopeError(f"Cannot listen on {host}:{port}: {reason}. Try another --port.") from error


def _flags(settings: Mapping[str, object], prefix: str = "--") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flags(value, f"{prefix}{key}.")
        else:
            yield from (f"{prefix}{key}={item}" for item in (value if isinstance(value, list) else [value]))
