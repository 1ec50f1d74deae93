"""Files that ship with Wavescope: inside the package in a wheel, at the root in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]

DATA = _ROOT / "data"
GLOSSARY = _ROOT / "docs" / "glossary.md"
STREAMLIT_CONFIG = _ROOT / ".streamlit" / "config.toml"
