// A browser compiles a script's functions on first use, so each kind of chart is drawn once, out of sight.
const CHARTS = [
  [{ type: "heatmap", z: [[1, 2]], colorbar: { title: { text: "z" } } }, { y: [0, 1], showlegend: true }],
  [{ type: "bar", x: [1], orientation: "h", text: ["x"] }],
  [{ type: "icicle", labels: ["a", "b"], parents: ["", "a"] }],
];
const idle = () => new Promise((resume) => (window.requestIdleCallback ?? setTimeout)(resume));

async function preload(scripts) {
  for (const script of scripts) await idle().then(() => import(new URL(script, document.baseURI)));
  const stage = document.body.appendChild(document.createElement("div"));
  stage.style.cssText = "position: fixed; left: -100vw";
  const plot = stage.attachShadow({ mode: "closed" }).appendChild(document.createElement("div"));
  for (const traces of CHARTS) {
    const layout = { width: 400, height: 300, xaxis: { title: { text: "x" }, automargin: true } };
    await idle().then(() => window.Plotly?.newPlot(plot, structuredClone(traces), layout));
  }
  window.Plotly?.purge(plot);
  stage.remove();
}

export default ({ data }) => void preload(data);
