"""The manual's glossary, as help beside a term. No Streamlit."""

import re
from collections.abc import Iterable
from functools import cache

from wavescope.resources import GLOSSARY

_ROW = re.compile(r"^\| (?!Term \|)(.+?) \| (.+) \|$", re.MULTILINE)


@cache
def _entries() -> dict[str, tuple[str, str]]:
    """A row such as "G, L" is found by either term."""
    rows = _ROW.findall(GLOSSARY.read_text(encoding="utf-8"))
    return {term: (names, meaning) for names, meaning in rows for term in names.split(", ")}


def definitions(terms: Iterable[str]) -> dict[str, str]:
    """The glossary's rows for these terms, as Markdown. A term that it lacks is a bug: `KeyError`."""
    return dict(_entries()[term] for term in terms)


def explain(*terms: str) -> str | None:
    """Markdown for a `help` argument; None for no terms."""
    return "\n\n".join(f"**{names}**: {meaning}" for names, meaning in definitions(terms).items()) or None


def explain_label(label: str, terms: Iterable[str]) -> str | None:
    """Help on those of the terms that the label uses."""
    spaced = label.replace("_", " ")
    return explain(*(term for term in terms if re.search(rf"\b{re.escape(term)}s?\b", spaced, re.IGNORECASE)))
