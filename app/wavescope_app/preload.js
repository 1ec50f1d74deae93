// Asks for the next stage once the page has drawn all that it has been sent.
// An adapter. It relies on the name of the placeholder that Streamlit shows while a script loads.
const WAIT_MS = 200; // long enough for React to mount what has just arrived
const spare = () => new Promise((resume) => (window.requestIdleCallback ?? setTimeout)(resume));

export default async function ({ data, setStateValue }) {
  if ((window.wavescopePreloaded = !data.next)) return;
  do await pause(WAIT_MS).then(spare);
  while (document.querySelector("[data-testid=stSkeleton]"));
  do await pause(WAIT_MS).then(spare);
  while (!idle());
  setStateValue("stage", data.next);
}
