// The headline figures, who uses what, and the batches.

import { showJobs } from "./route.js";
import { clock, duration, ENDED, gib, html, number, percent, plural, size, sum } from "./ui.js";

const usable = (nodes) =>
  nodes.flatMap((node) => (node.state === "offline" ? [] : node.gpus.filter((gpu) => gpu.split).map((gpu) => ({ ...gpu, node }))));

const Tile = ({ label, value, unit, detail, state }) => html`<${state ? "button" : "div"} class="panel tile"
  onClick=${state && (() => showJobs({ state }))}>
  <span class="label">${label}</span>
  <span class="value">${value} <small>${unit}</small></span>
  <span class="detail">${detail}</span>
<//>`;

export function Tiles({ nodes, counts }) {
  const gpus = usable(nodes);
  const idle = gpus.filter((gpu) => !gpu.jobs.length && !gpu.outsiders.length).length;
  const away = sum(nodes, (node) => node.gpus.length) - gpus.length;
  const [best] = gpus.filter((gpu) => gpu.node.state === "up").sort((a, b) => b.split.room_mib - a.split.room_mib);
  return html`<div class="tiles">
    <${Tile} label="GPUs in use" value=${number(gpus.length - idle)} unit="of ${number(gpus.length + away)}"
      detail="${number(idle)} idle${away ? `, ${number(away)} unavailable` : ""}" />
    <${Tile} label="Most room" value=${best ? gib(best.split.room_mib) : "–"} unit=${best && "GiB"}
      detail=${best ? `on ${best.node.name}:${best.index}` : "no GPU takes jobs"} />
    <${Tile} label="Running" value=${number(counts.running)} state="running,unknown"
      detail=${counts.unknown ? `and ${number(counts.unknown)} unknown` : `on ${plural(gpus.filter((gpu) => gpu.jobs.length).length, "GPU")}`} />
    <${Tile} label="Queued" value=${number(counts.queued)} detail="and ${number(counts.held)} held" state="queued,held" />
    <${Tile} label="Failed" value=${number(counts.failed)} detail="${number(counts.succeeded)} succeeded" state="failed" />
  </div>`;
}

export function Users({ users }) {
  const held = (user) => user.jobs_mib + user.untaken_mib + user.outside_mib;
  const most = Math.max(...users.map(held));
  const row = (user) => html`<li key=${user.name}>
    <button class="link" title="Show their jobs" onClick=${() => showJobs({ user: user.name })}>${user.name}</button>
    <span class="figure"><b>${size(held(user))}</b></span>
    <div class="bar thin plain">
      ${["jobs", "untaken", "outside"].map(
        (name) => user[`${name}_mib`] > 0 && html`<span class="part ${name}" style=${{ width: percent(user[`${name}_mib`], most) }}></span>`,
      )}
    </div>
    <span class="detail">
      <span>${[user.jobs && plural(user.jobs, "job"), plural(user.gpus, "GPU")].filter(Boolean).join(", ")}</span>
      ${user.outside_mib > 0 && html`<span>${size(user.outside_mib)} outside the queue</span>`}
    </span>
  </li>`;
  return html`<section class="panel users" aria-label="Who uses what">
    <header><h2>Who uses what</h2></header>
    ${users.length ? html`<ul class="rows">${users.map(row)}</ul>` : html`<p class="empty">Nobody is on a GPU.</p>`}
  </section>`;
}

function outlook(batch, now) {
  if (batch.finished_at) return `ended ${clock(batch.finished_at)}`;
  if (batch.expected_finish_at) return `about ${duration(batch.expected_finish_at - now)} left, ${clock(batch.expected_finish_at)}`;
  if (batch.counts.running) return "no forecast yet";
  return batch.counts.queued ? "waiting" : batch.counts.held ? "held" : "";
}

function Batch({ batch, now }) {
  const total = batch.last_job - batch.first_job + 1;
  const { counts } = batch;
  const told = Object.entries(counts).flatMap(([state, count]) => (count ? `${number(count)} ${state}` : [])).join(", ");
  return html`<li>
    <button class="link" title="Show the jobs of batch ${batch.id}" onClick=${() => showJobs({ batch: batch.id })}>
      ${batch.name || `batch ${batch.id}`}
    </button>
    <span class="figure"><b>${number(sum(ENDED, (state) => counts[state]))}</b> of ${number(total)}</span>
    <div class="bar thin" role="img" aria-label=${told} title=${told}>
      ${[...ENDED, "running", "unknown"].map(
        (state) => counts[state] > 0 && html`<span class="part ${state}" style=${{ width: percent(counts[state], total) }}></span>`,
      )}
    </div>
    <span class="detail">
      <span>#${batch.id} ${batch.user}${counts.failed > 0 && html`, <span class="bad">${number(counts.failed)} failed</span>`}</span>
      <span>${outlook(batch, now)}</span>
    </span>
  </li>`;
}

export const Batches = ({ batches, more_batches: more, now }) => html`<section class="panel batches" aria-label="Batches">
  <header><h2>Batches</h2>${more && html`<span class="detail">only the oldest open ones</span>`}</header>
  ${batches.length
    ? html`<ul class="rows">${batches.map((batch) => html`<${Batch} key=${batch.id} batch=${batch} now=${now} />`)}</ul>`
    : html`<p class="empty">None yet. Try <code>gpuqueue submit -f jobs.sh</code>.</p>`}
</section>`;
