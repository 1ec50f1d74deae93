// One 3-D scene serves the whole browser tab: a new one compiles thirty shader programs.
// An adapter. It relies on Streamlit's plotly.js setting `window.Plotly`, and on how a scene asks for frames.
const plot = document.createElement("div");
const FULLSCREEN = {
  name: "Fullscreen",
  icon: { width: 8, height: 8, path: "M0 0h3v1H1v2H0zM8 0v3H7V1H5V0zM8 8H5V7h2V5h1zM0 8V5h1v2h2v1z" },
  click: () => (document.fullscreenElement ? document.exitFullscreen() : plot.parentNode.requestFullscreen()),
};
// Plotly starts afresh when any of this changes.
const CONFIG = {
  displaylogo: false,
  showSendToCloud: false,
  plotGlPixelRatio: 1,
  modeBarButtonsToAdd: [FULLSCREEN],
  modeBarButtonsToRemove: ["resetCameraDefault3d"], // it goes to Plotly's opening view, not ours
};
const idle = () => new Promise((resume) => (window.requestIdleCallback ?? setTimeout)(resume));
const loaded = async () => { while (!window.Plotly) await new Promise(requestAnimationFrame); };
let drawn; // the figure last given to Plotly
let heldFrame;

function draw(frame, figure) {
  const { data, layout } = JSON.parse((drawn = figure));
  const size = { width: frame.clientWidth, height: frame.clientHeight };
  return Plotly.react(plot, data, { ...layout, ...size, uirevision: "the camera stays" }, CONFIG);
}

// A scene asks for frames for ever, even off the page. Hold back its next request until it is shown again.
function putAway() {
  plot.remove();
  const request = window.requestAnimationFrame;
  window.requestAnimationFrame = (callback) => {
    if (!String(callback).includes("contextLost")) return request(callback);
    window.requestAnimationFrame = request;
    if (plot.isConnected) return request(callback);
    heldFrame = callback;
  };
}

async function prewarm({ figure }) {
  await loaded().then(idle);
  if (drawn) return;
  const stage = document.body.appendChild(document.createElement("div"));
  stage.style.cssText = "position: fixed; left: -100vw; width: 200px; height: 200px";
  stage.attachShadow({ mode: "closed" }).append(plot);
  await draw(stage, figure);
  if (drawn === figure) putAway();
  stage.remove();
}

async function show(frame, { figure, height }) {
  frame.style.height = `${height}px`;
  await loaded();
  if (!frame.isConnected) return;
  if (plot.parentNode !== frame) frame.append(plot);
  if (heldFrame) requestAnimationFrame(heldFrame);
  heldFrame = null;
  frame.resizes?.disconnect();
  // An observer is also called at once.
  frame.resizes = new ResizeObserver(() => frame.clientWidth && draw(frame, figure));
  frame.resizes.observe(frame);
}

export default function ({ data, parentElement }) {
  if (!data.height) return void prewarm(data);
  const frame = parentElement.querySelector(".scene");
  show(frame, data);
  return () => {
    frame.resizes?.disconnect();
    if (plot.parentNode === frame) putAway();
  };
}
