// Shows the jobs' progress, and asks for the page again when a run's status is not the one drawn.
const ASK_AGAIN_MS = 3000; // if the page that was asked for has not come

function show(progress) {
  for (const row of document.querySelectorAll("[data-job]")) {
    const job = progress[row.dataset.job];
    if (!job) continue;
    row.querySelector("progress").value = job.fraction;
    row.querySelector("span").textContent = row.title = job.text;
  }
}

export default function ({ data, setTriggerValue }) {
  window.wavescopeWatch?.abort();
  const { signal } = (window.wavescopeWatch = new AbortController());
  (async () => {
    while (!signal.aborted) {
      // While the server is down, Streamlit says so itself.
      const reply = document.hidden ? null : await fetch(data.path, { signal }).catch(() => null);
      const jobs = reply?.ok && (await reply.json().catch(() => null));
      if (jobs) show(jobs.progress);
      if (jobs && jobs.statuses !== data.drawn) {
        while (!idle() && !signal.aborted) await pause(100);
        if (signal.aborted) return;
        setTriggerValue("outdated", true);
        await pause(ASK_AGAIN_MS);
      } else await pause(data.every);
    }
  })();
}
