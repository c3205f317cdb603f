// One job's page.

import { Actions } from "./actions.js";
import { MemoryChart } from "./chart.js";
import { isRefusal, useLive } from "./live.js";
import { Log } from "./log.js";
import { closeJob, showJobs } from "./route.js";
import { clock, duration, html, place, plural, Prose, ranFor, size, State, useState } from "./ui.js";

const SOURCES = { declared: "declared", history: "from earlier runs", probe: "measured in this batch", oom: "raised after running out" };

function Facts({ job, now }) {
  const facts = {
    User: job.user,
    Batch: html`<button class="link" title="Show its jobs" onClick=${() => showJobs({ batch: job.batch })}>${job.batch}</button>`,
    Where: place(job) || `needs ${job.gpus ? plural(job.gpus, "GPU") : "no GPU"}`,
    Memory: job.mem_mib && `${size(job.mem_mib)}, ${SOURCES[job.mem_source] ?? "reserved"}`,
    Peak: job.peak_mib && size(job.peak_mib),
    Priority: job.priority,
    After: job.after,
    Submitted: clock(job.submitted_at),
    Started: job.started_at && `${clock(job.started_at)}, ${job.finished_at ? "ran" : "running"} for ${ranFor(job, now)}`,
    Ended: job.finished_at && clock(job.finished_at),
    "Exit code": job.exit_code?.toString(),
    Forced: job.forced,
    Directory: html`<code>${job.cwd}</code>`,
  };
  return html`<dl>
    ${Object.entries(facts).flatMap(([name, fact]) => (fact ? html`<div key=${name}><dt>${name}</dt><dd>${fact}</dd></div>` : []))}
  </dl>`;
}

function Attempts({ job, attempts, now, shown, show }) {
  const ended = attempts.map((attempt) => ({
    ...attempt,
    where: place(attempt.placements[0]),
    state: attempt.failure ? "failed" : attempt.exit_code === 0 ? "succeeded" : "cancelled",
  }));
  const going = ["running", "unknown"].includes(job.state) && !ended.some(({ number }) => number === job.attempts);
  const current = { ...job, number: job.attempts, where: place(job), seconds: now - job.started_at };
  return html`<section class="panel attempts" aria-label="Attempts">
    <header><h2>Attempts</h2></header>
    <ol>
      ${[...ended, ...(going ? [current] : [])].map(
        (attempt) => html`<li key=${attempt.number}>
          <button aria-pressed=${attempt.number === shown} title="Show its output" onClick=${() => show(attempt.number)}>
            Attempt ${attempt.number}
          </button>
          <${State} state=${attempt.state} />
          <span class="detail">
            ${attempt.where}, ${clock(attempt.started_at)}, ${duration(attempt.seconds)}${attempt.peak_mib ? `, peak ${size(attempt.peak_mib)}` : ""}
          </span>
          ${attempt.reason && html`<span class="reason"><${Prose} text=${attempt.reason} /></span>`}
        </li>`,
      )}
    </ol>
  </section>`;
}

function Details({ job, attempts, samples, now }) {
  const [earlier, setEarlier] = useState(null); // null follows the latest attempt
  const shown = earlier ?? job.attempts;
  const show = (attempt) => setEarlier(attempt === job.attempts ? null : attempt);
  return html`<div class="job-title">
      <h1><span class="id">Job ${job.id}</span> ${job.name}</h1>
      <${State} state=${job.state} />
      <div class="buttons"><${Actions} jobs=${[job]} /></div>
    </div>
    ${job.reason && html`<p class="why ${job.state}"><${Prose} text=${job.reason} /></p>`}
    <div class="job-panels">
      <section class="panel facts" aria-label="Facts">
        <pre class="command" tabindex="0">${job.command}</pre>
        <${Facts} job=${job} now=${now} />
      </section>
      <section class="panel usage" aria-label="Memory">
        <header><h2>Memory per GPU</h2>${job.attempts > 1 && html`<span class="detail">latest attempt</span>`}</header>
        ${samples.length
          ? html`<${MemoryChart} samples=${samples} />`
          : html`<p class="empty">${job.gpus ? "Nothing has been measured." : "It uses no GPU."}</p>`}
      </section>
    </div>
    ${shown > 0 && html`<${Attempts} job=${job} attempts=${attempts} now=${now} shown=${shown} show=${show} />`}
    <section class="panel output" aria-label="Log">
      <header>
        <h2>Output${job.attempts > 1 ? ` of attempt ${shown}` : ""}</h2>
        ${shown > 0 && html`<a href="internal/jobs/${job.id}/download?attempt=${shown}" download>Download</a>`}
      </header>
      ${shown > 0 ? html`<${Log} key=${shown} id=${job.id} attempt=${shown} />` : html`<p class="empty">It has not started.</p>`}
    </section>`;
}

export function JobPage({ id }) {
  const { data, error } = useLive(`jobs/${encodeURIComponent(id)}`);
  return html`<div class="job" id="job" tabindex="-1">
    <button class="link" onClick=${closeJob}>← Cluster</button>
    ${isRefusal(error)
      ? html`<p class="panel empty"><${Prose} text=${error.message} /></p>`
      : data && html`<${Details} ...${data} />`}
  </div>`;
}
