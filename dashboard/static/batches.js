// The batches, a page at a time: those that are open, then those that ended last.

import { useLive } from "./live.js";
import { showJobs } from "./route.js";
import { ACTIVE, ENDED } from "./states.js";
import { clock, countsText, duration, html, number, percent, useEffect, useState } from "./ui.js";

const PAGE = 10;

function outlook({ counts, finished_at: ended, expected_finish_at: expected }, now) {
  if (ended) return `${counts.failed ? "failed" : counts.cancelled ? "cancelled" : "done"} ${clock(ended)}`;
  if (expected) return `about ${duration(expected - now)} left, ${clock(expected)}`;
  if (counts.running) return "no forecast yet";
  return counts.queued ? "waiting" : counts.held ? "held" : "";
}

function Batch({ batch, now }) {
  const total = batch.last_job - batch.first_job + 1;
  const { counts } = batch;
  const setbacks = ["failed", "cancelled", "unknown"].filter((state) => counts[state]);
  return html`<li data-batch=${batch.id}>
    <button class="link" title="Show the jobs of batch ${batch.id}" onClick=${() => showJobs({ batch: batch.id })}>
      ${batch.name || `batch ${batch.id}`}
    </button>
    <span class="figure"><b>${number(counts.succeeded)}</b> of ${number(total)} done</span>
    <div class="bar thin" role="img" aria-label=${countsText(counts)} title=${countsText(counts)}>
      ${[...ENDED, ...ACTIVE].map(
        (state) =>
          counts[state] > 0 &&
          html`<span class="part ${state}" style=${{ width: percent(counts[state], total) }}></span>`,
      )}
    </div>
    <span class="detail">
      <span>#${batch.id} <button class="link user" title="Show their jobs" onClick=${() => showJobs({ user: batch.user })}>${batch.user}</button>${setbacks.map((state) => html`, <span class="toned ${state}">${number(counts[state])} ${state}</span>`)}</span>
      <span>${outlook(batch, now)}</span>
    </span>
  </li>`;
}

export function Batches({ paused }) {
  const [first, setFirst] = useState(0);
  const { data } = useLive(paused ? null : `batches?first=${first}&count=${PAGE}`);
  const { batches = [], total = 0, now } = data ?? {};
  useEffect(() => void (first >= total && setFirst(0)), [total]); // those on this page have been cleaned
  return html`<section class="panel batches" aria-label="Batches">
    <header>
      <h2>Batches</h2>
      ${
        total > PAGE &&
        html`<div class="buttons pages">
        <span class="detail">${number(first + 1)}–${number(Math.min(total, first + PAGE))} of ${number(total)}</span>
        <button disabled=${!first} onClick=${() => setFirst(first - PAGE)}>Previous</button>
        <button disabled=${first + PAGE >= total} onClick=${() => setFirst(first + PAGE)}>Next</button>
      </div>`
      }
    </header>
    ${
      batches.length
        ? html`<ul class="rows">${batches.map((batch) => html`<${Batch} key=${batch.id} batch=${batch} now=${now} />`)}</ul>`
        : data && html`<p class="empty">None yet. Try <code>gpuqueue submit -f jobs.sh</code>.</p>`
    }
  </section>`;
}
