"""Make the pictures in docs/images from the sample runs: `make screenshots`."""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from wavescope.store.store import Store

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from support.dashboard import dashboard, drawn, launch_chromium, visit  # noqa: E402

# Picture: page, the sample run to show, and the theme.
SHOTS = {
    "landscape": ("landscape", "h100-gemm", "light"),
    "variants": ("variants", "minilm", "light"),
    "cycles": ("cycles", "matmul", "dark"),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store, browser = Store(Path(folder) / "runs.duckdb"), launch_chromium(playwright)
        with dashboard(store.path) as url:
            for name, (address, sample, theme) in SHOTS.items():
                page = browser.new_page(viewport={"width": 1280, "height": 860}, color_scheme=theme)
                visit(page, f"{url}/{address}?run={store.run(sample).id}")
                drawn(page)
                page.screenshot(path=ROOT / "docs" / "images" / f"{name}.png")


if __name__ == "__main__":
    main()
