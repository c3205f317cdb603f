// Every GPU as a bar.

import { jobLink, showJobs } from "./route.js";
import { duration, gib, html, percent, plural, size } from "./ui.js";

const MAKERS_WORDS = /^(NVIDIA |GeForce |Tesla )+/;
const PARTS = { jobs: "Queue jobs", untaken: "Reserved, not yet taken", outside: "Outside the queue", room: "Room" };

function Bar({ gpu }) {
  const { split, total_mib: total } = gpu;
  const part = (name, label = "") =>
    split[`${name}_mib`] > 0 &&
    html`<span key=${name} class="part ${name}" style=${{ width: percent(split[`${name}_mib`], total) }}
      title="${PARTS[name]}: ${size(split[`${name}_mib`])} ${label}"><span>${label}</span></span>`;
  const told = Object.entries(PARTS).map(([name, label]) => `${label}: ${size(split[`${name}_mib`])}`);
  return html`<div class="bar" role="group" aria-label=${told.join("; ")}>
    ${gpu.jobs.map((job) => {
      const about = `Job ${job.id} of ${job.user}: ${size(job.used_mib)} of ${size(job.reserved_mib)} reserved`;
      return html`<a key=${job.id} class="part jobs" href=${jobLink(job.id)} title=${about} aria-label=${about}
        tabindex="-1" style=${{ width: percent(job.used_mib, total) }}><span><b>${job.id}</b> <i>${job.user}</i></span></a>`;
    })}
    ${part("untaken")}${part("outside", gpu.outsiders.join(", "))}
  </div>`;
}

function Gpu({ gpu, offline }) {
  const trouble = offline ? "no reading" : gpu.problem ? `unavailable: ${gpu.problem}` : !gpu.split && "no memory figures";
  return html`<li class="gpu">
    <span class="index">${gpu.index}</span>
    <span class="model" title="${gpu.name}, ${size(gpu.total_mib)}">${gpu.name.replace(MAKERS_WORDS, "")}</span>
    ${trouble
      ? html`<div class="bar blank ${gpu.problem && !offline ? "bad" : ""}" title=${trouble}><span>${trouble}</span></div>`
      : html`<${Bar} gpu=${gpu} />
          <span class="figure room"><b>${gib(gpu.split.room_mib)}</b> of ${Math.round(gpu.total_mib / 1024)} GiB</span>
          <span class="figure util" title="Compute in use">
            <i class="dial" style=${{ "--share": `${gpu.util ?? 0}%` }}></i>${gpu.util == null ? "–" : `${gpu.util}%`}
          </span>`}
  </li>`;
}

function Node({ node, now }) {
  const offline = node.state === "offline";
  const notes = offline ? [`silent for ${duration(now - node.seen_at)}`] : node.notes;
  return html`<div class="node">
    <div class="node-name">
      <button class="link" title="Show its jobs" onClick=${() => showJobs({ node: node.name })}>${node.name}</button>
      <span class="node-state ${node.state}">${node.state === "up" ? plural(node.gpus.length, "GPU") : node.state}</span>
    </div>
    <ul>
      ${node.gpus.map((gpu) => html`<${Gpu} key=${gpu.index} gpu=${gpu} offline=${offline} />`)}
      ${notes.map((note) => html`<li class="note">${note}</li>`)}
    </ul>
  </div>`;
}

export const Gpus = ({ nodes, now }) => html`<section class="panel gpus" aria-label="GPUs">
  <header>
    <h2>GPUs</h2>
    <ul class="legend">
      ${Object.entries(PARTS).map(([name, label]) => html`<li><i class="swatch ${name}"></i>${label}</li>`)}
    </ul>
  </header>
  ${nodes.length
    ? html`<div class="columns" aria-hidden="true"><span>Memory</span><span>Room</span><span>Compute</span></div>
        <div class="nodes">${nodes.map((node) => html`<${Node} key=${node.name} node=${node} now=${now} />`)}</div>`
    : html`<p class="empty">No worker yet. Start one on each GPU server with <code>gpuqueue worker</code>.</p>`}
</section>`;
