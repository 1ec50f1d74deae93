// When a script may send a request of its own. One that crosses the user's could cut it short.
// An adapter. It relies on the state that Streamlit writes on its root element, and on its dialog's name.
const AFTER_INPUT_MS = 1000; // by then the server has said that it is busy with what the user did
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const app = () => document.querySelector("[data-testid=stApp]");
const running = () => app()?.dataset.testScriptState !== "notRunning";

if (!window.wavescopeInput) {
  const input = (window.wavescopeInput = { count: 0, at: -Infinity, held: false });
  for (const type of ["pointerdown", "pointerup", "pointercancel", "keydown", "click", "wheel", "popstate"]) {
    const note = () => {
      input.count += ["pointerdown", "keydown", "wheel"].includes(type);
      input.at = performance.now();
      input.held = type === "pointerdown";
    };
    window.addEventListener(type, note, { capture: true, passive: true });
  }
}

function idle() {
  const { at, held } = window.wavescopeInput;
  const asking = document.querySelector("[data-testid=stDialog]");
  return !running() && !held && !asking && performance.now() - at > AFTER_INPUT_MS;
}
