// Reports the customdata of the heatmap cell that was clicked.
export default function ({ data, setTriggerValue }) {
  const charts = data.charts.map((key) => `.st-key-${key} .js-plotly-plot`).join();

  function clicked({ points }) {
    const cell = points.find((point) => point.customdata);
    if (cell) setTriggerValue("cell", Array.from(cell.customdata));
  }

  // Streamlit replaces a chart whenever its figure changes, so listen to whichever one is pressed.
  function pressed(event) {
    const chart = event.target.closest?.(charts);
    if (!chart?.on) return;
    if (chart.wavescopeClicked) chart.removeListener("plotly_click", chart.wavescopeClicked);
    chart.on("plotly_click", (chart.wavescopeClicked = clicked));
  }

  document.addEventListener("pointerdown", pressed, true);
  return () => document.removeEventListener("pointerdown", pressed, true);
}
