// Reports the customdata of the heatmap cell or flame-graph frame that was clicked.
const EVENTS = ["plotly_click", "plotly_icicleclick"];

export default function ({ data, setTriggerValue }) {
  const charts = data.charts.map((key) => `.st-key-${key} .js-plotly-plot`).join();

  function clicked({ points }) {
    const point = points.find((each) => each.customdata);
    if (point) setTriggerValue("point", Array.from(point.customdata));
    return false; // the page zooms a flame graph, so Plotly need not
  }

  // Streamlit replaces a chart whenever its figure changes, so listen to whichever one is pressed.
  function pressed(event) {
    const chart = event.target.closest?.(charts);
    if (!chart?.on) return;
    for (const name of EVENTS) {
      if (chart.wavescopeClicked) chart.removeListener(name, chart.wavescopeClicked);
      chart.on(name, clicked);
    }
    chart.wavescopeClicked = clicked;
  }

  document.addEventListener("pointerdown", pressed, true);
  return () => document.removeEventListener("pointerdown", pressed, true);
}
