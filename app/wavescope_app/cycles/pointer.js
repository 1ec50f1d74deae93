// Turns pointer events over a chart's plot area into a cycle or a window of cycles.
// An adapter. It relies on the class that plotly.js gives the plot area.
const CLICK_PX = 4; // a hand moves this far in a click
const WHEEL_REST_MS = 150; // one turn of the wheel is many events, and should be one redraw

export default function ({ data, setTriggerValue }) {
  window.wavescopePointer?.abort(); // the listeners of the window shown before
  const listeners = (window.wavescopePointer = new AbortController());
  const listen = (type, handle) =>
    document.addEventListener(type, handle, { capture: true, passive: false, signal: listeners.signal });
  const width = data.end - data.start;
  const clamp = (x, box) => Math.min(Math.max(x, box.left), box.right);
  const cycleAt = (x, box) => data.start + (width * (clamp(x, box) - box.left)) / box.width;
  let drag = null;
  let zoom = 1;
  let wheelTimer;

  function plotUnder(event) {
    const chart = event.target.closest?.(`.st-key-${data.chart}`);
    const box = chart?.querySelector(".nsewdrag")?.getBoundingClientRect();
    const { clientX: x, clientY: y } = event;
    return box && x >= box.left && x <= box.right && y >= box.top && y <= box.bottom ? box : null;
  }

  listen("mousedown", (event) => {
    const box = event.button === 0 && plotUnder(event);
    if (!box) return;
    event.preventDefault();
    event.stopPropagation();
    const band = document.body.appendChild(document.createElement("div"));
    band.style.cssText = `position: fixed; top: ${box.top}px; height: ${box.height}px; z-index: 1000000;
      background: rgba(128, 128, 128, 0.35); pointer-events: none`;
    drag = { box, band, x: event.clientX };
  });

  listen("mousemove", (event) => {
    if (!drag) return;
    const x = clamp(event.clientX, drag.box);
    drag.band.style.left = `${Math.min(x, drag.x)}px`;
    drag.band.style.width = `${Math.abs(x - drag.x)}px`;
  });

  listen("mouseup", (event) => {
    if (!drag) return;
    const [low, high] = [drag.x, event.clientX].map((x) => cycleAt(x, drag.box)).sort((a, b) => a - b);
    const start = Math.floor(low);
    if (Math.abs(event.clientX - drag.x) < CLICK_PX) setTriggerValue("click", { cycle: start });
    else setTriggerValue("window", { start, width: Math.ceil(high) - start });
    drag.band.remove();
    drag = null;
  });

  listen("wheel", (event) => {
    const box = (event.ctrlKey || event.metaKey) && plotUnder(event);
    if (!box) return;
    event.preventDefault();
    zoom *= 2 ** (Math.max(-100, Math.min(100, event.deltaY)) / 100);
    clearTimeout(wheelTimer);
    wheelTimer = setTimeout(() => {
      const anchor = cycleAt(event.clientX, box);
      const size = zoom > 1 ? Math.ceil(width * zoom) : Math.floor(width * zoom);
      setTriggerValue("window", { start: Math.round(anchor - (anchor - data.start) * zoom), width: size });
      zoom = 1;
    }, WHEEL_REST_MS);
  });

  return () => {
    listeners.abort();
    drag?.band.remove();
  };
}
