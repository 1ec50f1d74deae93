// Reports the customdata of the heatmap cell or flame-graph frame that was clicked.
// Keeps a map's zoom, which Streamlit loses whenever the figure changes.
const EVENTS = ["plotly_click", "plotly_icicleclick"];
const LOOK_MS = 100;
const zooms = (window.wavescopeZooms ??= {}); // by chart: its ranges as drawn, and as the user has zoomed them
const find = (key) => document.querySelector(`.st-key-${key} .js-plotly-plot`);
const ranges = (chart) => JSON.stringify([chart.layout?.xaxis?.range, chart.layout?.yaxis?.range]);

function restore(key) {
  const [chart, kept] = [find(key), zooms[key]];
  if (!kept?.zoomed || !chart?.on || window.wavescopeInput.held) return;
  if (ranges(chart) === kept.whole) {
    const [x, y] = JSON.parse(kept.zoomed);
    window.Plotly.relayout(chart, { "xaxis.range": x, "yaxis.range": y });
  } else if (ranges(chart) !== kept.zoomed && idle()) delete zooms[key]; // a map of other sizes
}

export default function ({ data, setTriggerValue }) {
  function clicked({ points }) {
    const point = points.find((each) => each.customdata);
    if (point) setTriggerValue("point", Array.from(point.customdata));
    return false; // the page zooms a flame graph, so Plotly need not
  }

  // Streamlit replaces a chart whenever its figure changes, so listen to whichever one is pressed.
  function pressed(event) {
    const key = data.charts.find((each) => find(each)?.contains(event.target));
    const chart = key && find(key);
    if (!chart?.on) return;
    if (zooms[key]?.zoomed !== ranges(chart)) zooms[key] = { whole: ranges(chart) };
    const kept = zooms[key];
    const moved = () => (kept.zoomed = ranges(chart) === kept.whole ? null : ranges(chart));
    for (const [name, listener] of chart.wavescopeListeners ?? []) chart.removeListener(name, listener);
    chart.wavescopeListeners = [["plotly_relayout", moved], ...EVENTS.map((name) => [name, clicked])];
    for (const [name, listener] of chart.wavescopeListeners) chart.on(name, listener);
  }

  const timer = setInterval(() => data.charts.forEach(restore), LOOK_MS);
  document.addEventListener("pointerdown", pressed, true);
  return () => {
    clearInterval(timer);
    document.removeEventListener("pointerdown", pressed, true);
  };
}
