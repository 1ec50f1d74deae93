// One entry in the history for each thing that the user does, and no link followed before typing is sent.
const SENT_WITHIN_MS = 1500; // a field whose text ends as it began sends nothing

// Streamlit pushes an entry for each write, and writes a new page's query under the old page's path first.
function mergeEntries() {
  const input = window.wavescopeInput;
  const push = history.pushState.bind(history);
  let pushedAt = 0;
  window.addEventListener("popstate", () => (pushedAt = input.count));
  history.pushState = (...entry) => {
    if (input.count === pushedAt) history.replaceState(...entry);
    else push(...entry);
    pushedAt = input.count;
  };
}

// A field sends its text when it loses the focus, and a request for another page would overtake that.
function holdLinks() {
  let sent = null;
  document.addEventListener("change", ({ target }) => {
    if (!target.matches("textarea, input:is([type=text], [type=number])")) return;
    const answered = new Promise((resume) => {
      const observer = new MutationObserver(() => running() || resume(observer.disconnect()));
      observer.observe(app(), { attributeFilter: ["data-test-script-state"] });
      pause(SENT_WITHIN_MS).then(() => running() || resume(observer.disconnect()));
    });
    sent = answered;
    answered.then(() => sent === answered && (sent = null));
  }, true);
  document.addEventListener("click", (event) => {
    const link = sent && event.isTrusted && event.target.closest?.("a[href]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    sent.then(() => link.click());
  }, true);
}

export default function () {
  if (window.wavescopeHistory) return;
  window.wavescopeHistory = true;
  mergeEntries();
  holdLinks();
}
