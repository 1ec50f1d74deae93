"""Make the pictures in docs/images from the sample runs: `make screenshots`. Arguments name only some."""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from wavescope.store.store import Store

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from support.dashboard import dashboard, drawn, launch_chromium, visit  # noqa: E402

_TUTORIAL = "landscape?vendor=False&sizes=m%3D512+n%3D4096+k%3D4096"
# Picture: page (with any query), the sample run to show, and the theme.
SHOTS = {
    "landscape": ("landscape", "h100-gemm", "light"),
    "variants": ("variants", "smollm2", "light"),
    "cycles": ("cycles", "matmul", "dark"),
    "tune-best-config": (f"{_TUTORIAL}&to_m=2048&to_n=8192", "h100-gemm", "light"),
    "tune-slice": (f"{_TUTORIAL}&view=Slice", "h100-gemm", "light"),
    "tune-side-by-side": (f"{_TUTORIAL}&view=Configs&to_m=2048&to_n=8192", "h100-gemm", "light"),
    "bottleneck-timeline": ("cycles", "packet-queue", "light"),
    "bottleneck-flame": ("cycles?view=Flame+graph", "packet-queue", "light"),
    "bottleneck-improved": ("cycles", "packet-queue improved", "light"),
    "bottleneck-buses": ("cycles", "dma", "light"),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store, browser = Store(Path(folder) / "runs.duckdb"), launch_chromium(playwright)
        with dashboard(store.path) as url:
            for name in sys.argv[1:] or SHOTS:
                address, sample, theme = SHOTS[name]
                page = browser.new_page(viewport={"width": 1280, "height": 860}, color_scheme=theme)
                visit(page, f"{url}/{address}{'&' if '?' in address else '?'}run={store.run(sample).id}")
                drawn(page)
                page.screenshot(path=ROOT / "docs" / "images" / f"{name}.png")
                page.close()


if __name__ == "__main__":
    main()
