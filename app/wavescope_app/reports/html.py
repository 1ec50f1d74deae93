"""A run or a comparison as one HTML file that needs no network."""

from pathlib import Path

import jinja2
import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from wavescope.store.runs import Run
from wavescope.store.store import Store
from wavescope_app.common.columns import heading
from wavescope_app.common.glossary import definitions
from wavescope_app.common.sections import Section, comparison_report, run_report

_MAX_TABLE_ROWS = 2000  # a browser lays out every row of an HTML table before it shows any
_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


def render_report(store: Store, runs: list[Run]) -> str:
    """`runs` is one run, or a baseline and a candidate."""
    sections = run_report(store, *runs) if len(runs) == 1 else comparison_report(store, *runs)
    terms = definitions(term for section in sections for term in section.terms)
    if len(runs) == 1 and (runs[0].status != "done" or not sections[0].answer):
        sections.insert(0, Section("", "", answer=_standing(runs[0])))
    return _TEMPLATES.get_template("report.html.jinja").render(
        runs=runs,
        sections=[(section, _markup(section)) for section in sections],
        terms={names.replace("`", ""): meaning.replace("`", "") for names, meaning in terms.items()},
        plotly=get_plotlyjs(),
    )


def _standing(run: Run) -> str:
    if run.status == "done":
        return f"{run.name}: {run.headline}."
    return f"This run has not finished, so this is only what it has stored. {run.error or ''}".strip()


def write_report(store: Store, runs: list[Run], path: Path) -> None:
    path.write_text(render_report(store, runs), encoding="utf-8")


def _markup(section: Section) -> str | None:
    content = section.content
    if isinstance(content, pd.DataFrame):
        rows = content.head(_MAX_TABLE_ROWS).rename(columns=heading)
        table = rows.to_html(index=False, border=0, na_rep="", float_format=_number)
        cut = f"<p>The first {_MAX_TABLE_ROWS:,} of {len(content):,} rows.</p>"
        return f'<div class="table">{table}</div>{cut if len(content) > _MAX_TABLE_ROWS else ""}'
    if isinstance(content, str):
        return None
    figure = go.Figure(content).update_layout(template="none", font_color="#1f2430")
    return str(figure.to_html(full_html=False, include_plotlyjs=False, config={"displaylogo": False}))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
