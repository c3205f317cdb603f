// One job's page.

import { Actions } from "./actions.js";
import { MemoryChart } from "./chart.js";
import { isRefusal, useLive } from "./live.js";
import { Log } from "./log.js";
import { closeJob, jobLink, showJobs } from "./route.js";
import { ACTIVE } from "./states.js";
import { clock, duration, html, Prose, place, plural, ranFor, State, size, startsAbout } from "./ui.js";

const OUTPUTS_SHOWN = 5;

function Outputs({ paths }) {
  const list = (some) => some.map((path) => html`<p key=${path}><code>${path}</code></p>`);
  const rest = paths.slice(OUTPUTS_SHOWN);
  return html`${list(paths.slice(0, OUTPUTS_SHOWN))}
    ${rest.length > 0 && html`<details><summary>${rest.length} more</summary>${list(rest)}</details>`}`;
}

function Facts({ job, attempts, now, options, memory_source: source, host_use: hostUse, undone }) {
  const facts = {
    User: html`<button class="link" title="Show their jobs" onClick=${() => showJobs({ user: job.user })}>${job.user}</button>`,
    Batch: html`<button class="link" title="Show its jobs" onClick=${() => showJobs({ batch: job.batch })}>${job.batch}</button>`,
    Where:
      place(job) ||
      `needs ${job.gpus ? plural(job.gpus, "GPU") : "no GPU"}${job.nodes > 1 ? ` on each of ${job.nodes} nodes` : ""}`,
    Memory: job.mem_mib && `${size(job.mem_mib)}, ${source}`,
    Peak:
      job.peak_mib &&
      `${size(job.peak_mib)}${job.mem_mib ? `, ${Math.round((100 * job.peak_mib) / job.mem_mib)}% of that` : ""}`,
    ...hostUse,
    Compute: job.util != null && `${job.util}% on average`,
    Priority: job.priority,
    After: job.after,
    Submitted: clock(job.submitted_at),
    Expected: startsAbout(job, now),
    Started:
      job.started_at && `${clock(job.started_at)}, ${job.finished_at ? "ran" : "running"} for ${ranFor(job, now)}`,
    Ended: job.finished_at && clock(job.finished_at),
    "Exit code": job.exit_code?.toString(),
    Forced: job.forced,
    Directory: html`<code>${job.cwd}</code>`,
    Code: job.code && html`<code>${job.code}</code>`,
    Snapshot: job.snapshot && html`<code>${job.snapshot}</code>`,
    Unchecked: job.finished_at && attempts.at(-1)?.unchecked,
    Options: options && html`<code>${options}</code>`,
    Process: job.pid,
    Log: job.log_path && html`<code>${job.log_path}</code>`,
    Outputs: job.outputs.length > 0 && html`<${Outputs} paths=${job.outputs} />`,
    Undone: undone.length > 0 && undone.map((note) => html`<p key=${note}>${note}</p>`),
  };
  return html`<dl>
    ${Object.entries(facts).flatMap(([name, fact]) => (fact ? html`<div key=${name}><dt>${name}</dt><dd>${fact}</dd></div>` : []))}
  </dl>`;
}

// The attempts that have ended and the one under way, each with its state, place and memory samples.
function allAttempts({ job, attempts, samples, now }) {
  const all = attempts.map((attempt) => ({
    ...attempt,
    where: place({ places: attempt.placements }),
    state: attempt.outcome,
  }));
  if (ACTIVE.includes(job.state) && !all.some(({ number }) => number === job.attempts)) {
    all.push({ ...job, number: job.attempts, where: place(job), seconds: now - job.started_at, samples });
  }
  return all;
}

function figures({ where, started_at: started, seconds, mem_mib: reserved, peak_mib: peak, util, code }) {
  const memory = [
    reserved && `reserved ${size(reserved)}`,
    peak && `peak ${size(peak)}`,
    util != null && `compute ${util}%`,
  ];
  return [where, clock(started), duration(seconds), ...memory, code && `code ${code}`].filter(Boolean).join(", ");
}

const Attempts = ({ job, attempts, shown }) => html`<section class="panel attempts" aria-label="Attempts">
  <header><h2>Attempts</h2></header>
  <ol>
    ${attempts.map(
      (attempt) => html`<li key=${attempt.number}>
        <a href=${jobLink(job.id, attempt.number)} aria-current=${attempt.number === shown} title="Show its memory and output">
          Attempt ${attempt.number}
        </a>
        <${State} state=${attempt.state} />
        <span class="detail">${figures(attempt)}</span>
        ${attempt.reason && html`<span class="reason"><${Prose} text=${attempt.reason} /></span>`}
      </li>`,
    )}
  </ol>
</section>`;

// Without a chosen attempt, the page follows the latest.
function Details({ data, chosen }) {
  const { job } = data;
  const attempts = allAttempts(data);
  const shown = chosen >= 1 && chosen <= job.attempts ? chosen : job.attempts;
  const samples = attempts.find(({ number }) => number === shown)?.samples ?? [];
  const which = job.attempts > 1 ? ` of attempt ${shown}` : "";
  return html`<div class="job-title">
      <h1><span class="id">Job ${job.id}</span> ${job.name}</h1>
      <${State} state=${job.state} />
      <div class="buttons"><${Actions} jobs=${[job]} /></div>
    </div>
    ${job.reason && html`<p class="why ${job.state}"><${Prose} text=${job.reason} /></p>`}
    ${data.notes?.map((note) => html`<p class="why held">Note: <${Prose} text=${note} /></p>`)}
    <div class="job-panels">
      <section class="panel facts" aria-label="Facts">
        <pre class="command" tabindex="0">${job.command}</pre>
        <${Facts} ...${data} />
      </section>
      <section class="panel usage" aria-label="Memory">
        <header><h2>Memory per GPU${which}</h2></header>
        ${
          samples.length
            ? html`<${MemoryChart} key=${shown} samples=${samples} />`
            : html`<p class="empty">${job.gpus ? "Nothing has been measured." : "It uses no GPU."}</p>`
        }
      </section>
    </div>
    ${shown > 0 && html`<${Attempts} job=${job} attempts=${attempts} shown=${shown} />`}
    <section class="panel output" aria-label="Log">
      ${
        shown > 0
          ? html`<${Log} key=${shown} id=${job.id} attempt=${shown} title="Output${which}" ranks=${job.nodes} />`
          : html`<header><h2>Output</h2></header><p class="empty">It has not started.</p>`
      }
    </section>`;
}

export function JobPage({ id, attempt }) {
  const { data, error } = useLive(`jobs/${encodeURIComponent(id)}`);
  return html`<div class="job" id="job" tabindex="-1">
    <button class="link" onClick=${closeJob}>← Cluster</button>
    ${
      isRefusal(error)
        ? html`<p class="panel empty"><${Prose} text=${error.message} /></p>`
        : data && html`<${Details} data=${data} chosen=${attempt} />`
    }
  </div>`;
}
