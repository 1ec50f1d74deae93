// Asks for the next stage once the page has drawn all that it has been sent.
const WAIT_MS = 200;
const pause = () => new Promise((resume) => setTimeout(resume, WAIT_MS));
const idle = () => new Promise((resume) => (window.requestIdleCallback ?? setTimeout)(resume));

export default async function ({ data, setStateValue }) {
  if (!data.next) return;
  do await pause().then(idle);
  while (document.querySelector("[data-testid=stSkeleton]"));
  await pause().then(idle);
  setStateValue("stage", data.next);
}
