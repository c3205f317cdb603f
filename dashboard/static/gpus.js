// Every GPU as a bar, or a whole lab as a grid of small ones.

import { jobLink, showJobs } from "./route.js";
import {
  duration,
  html,
  jobGpus,
  Prose,
  percent,
  plural,
  roomGib,
  size,
  sum,
  useLayoutEffect,
  useState,
} from "./ui.js";

const MAX_GPUS_IN_DETAIL = 20; // a larger lab opens as a grid
const MAKERS_WORDS = /^(NVIDIA |GeForce |Tesla )+/;
const BEFORE_PROFILE = /^.* (?=MIG )/;
const PARTS = { jobs: "Queue jobs", untaken: "Reserved, not yet taken", outside: "Outside the queue", room: "Unused" };

const isSlice = (gpu) => gpu.parent != null;
const underTheirCards = (gpus) =>
  gpus.toSorted((a, b) => (a.parent ?? a.index) - (b.parent ?? b.index) || a.index - b.index);
const modelName = (gpu) => gpu.name.replace(isSlice(gpu) ? BEFORE_PROFILE : MAKERS_WORDS, "");
const partsText = ({ split }) =>
  Object.entries(PARTS)
    .map(([name, label]) => `${label}: ${size(split[`${name}_mib`])}`)
    .join("; ");
const roomText = (gpu) => (gpu.why_no_room ? `no room: ${gpu.why_no_room}` : `room ${roomGib(gpu.my_room_mib)} GiB`);
const notesOf = (node, now) => (node.state === "offline" ? [`silent for ${duration(now - node.seen_at)}`] : node.notes);

function withoutBar(gpu, offline) {
  if (offline) return "no reading";
  if (gpu.sliced) return "cut into MIG slices, which take the jobs";
  return gpu.problem ? `unavailable: ${gpu.problem}` : !gpu.split && "no memory figures";
}

function Bar({ gpu }) {
  const { split, total_mib: total } = gpu;
  const part = (name, label = "") =>
    split[`${name}_mib`] > 0 &&
    html`<span key=${name} class="part ${name}" style=${{ width: percent(split[`${name}_mib`], total) }}
      title="${PARTS[name]}: ${size(split[`${name}_mib`])} ${label}"><span>${label}</span></span>`;
  return html`<div class="bar" role="group" aria-label=${partsText(gpu)}>
    ${gpu.jobs.map((job) => {
      const about = `Job ${job.id} of ${job.user}: ${size(job.used_mib)} of ${size(job.reserved_mib)} reserved`;
      return html`<a key=${job.id} class="part jobs" href=${jobLink(job.id)} title=${about} aria-label=${about}
        tabindex="-1" style=${{ width: percent(job.used_mib, total) }}><span><b>${job.id}</b> <i>${job.user}</i></span></a>`;
    })}
    ${part("untaken")}${part("outside", gpu.outsiders.join(", "))}
  </div>`;
}

function Gpu({ gpu, offline }) {
  const trouble = withoutBar(gpu, offline);
  const about = `${gpu.name}, ${size(gpu.total_mib)}${isSlice(gpu) ? `, a slice of GPU ${gpu.parent}` : ""}`;
  return html`<li class="gpu ${isSlice(gpu) ? "slice" : ""}">
    <span class="index">${gpu.index}</span>
    <span class="model" title=${about}>${modelName(gpu)}</span>
    ${
      trouble
        ? html`<div class="bar blank ${gpu.problem && !gpu.sliced && !offline ? "bad" : ""}">
          <span>${trouble}</span>
          ${gpu.unknown.map((job) => html`<a class="state unknown" href=${jobLink(job.id)}>job ${job.id} of ${job.user}: unknown</a>`)}
        </div>`
        : html`<${Bar} gpu=${gpu} />
          <span class="figure room">
            ${gpu.why_no_room || html`<b>${roomGib(gpu.my_room_mib)}</b> of ${Math.round(gpu.total_mib / 1024)} GiB`}
          </span>
          <span class="figure util" title="Compute in use">
            <i class="dial" style=${{ "--share": `${gpu.util ?? 0}%` }}></i>${gpu.util == null ? "–" : `${gpu.util}%`}
          </span>`
    }
  </li>`;
}

const NodeName = ({ node }) =>
  html`<button class="link" title="Show its jobs" onClick=${() => showJobs({ node: node.name })}>${node.name}</button>`;

const Node = ({ node, now }) => html`<div class="node" data-node=${node.name}>
  <div class="node-name">
    <${NodeName} node=${node} />
    <span class="node-state ${node.state}">${node.state === "up" ? plural(jobGpus(node).length, "GPU") : node.state}</span>
  </div>
  <ul>
    ${underTheirCards(node.gpus).map((gpu) => html`<${Gpu} key=${gpu.index} gpu=${gpu} offline=${node.state === "offline"} />`)}
    ${node.state !== "offline" && html`<li class="host">Free: ${node.free}</li>`}
    ${notesOf(node, now).map((note) => html`<li class="note"><${Prose} text=${note} /></li>`)}
  </ul>
</div>`;

function SmallGpu({ gpu, offline }) {
  const trouble = withoutBar(gpu, offline);
  const about = `GPU ${gpu.index}, ${modelName(gpu)}: ${trouble || `${roomText(gpu)}. ${partsText(gpu)}`}`;
  const kind = gpu.unknown.length ? "unknown" : gpu.problem && !offline ? "failed" : "cancelled";
  if (trouble)
    return html`<span class="cell blank ${kind}" title=${about}>${{ unknown: "?", failed: "!" }[kind]}</span>`;
  return html`<span class="cell ${gpu.my_room_mib ? "open" : ""}" title=${about}>
    ${["jobs", "untaken", "outside"].map(
      (name) =>
        html`<i class="swatch ${name}" style=${{ height: percent(gpu.split[`${name}_mib`], gpu.total_mib) }}></i>`,
    )}
  </span>`;
}

function SmallNode({ node, now, open }) {
  const gpus = underTheirCards(jobGpus(node));
  const most = Math.max(0, ...gpus.map((gpu) => gpu.my_room_mib));
  const notes = notesOf(node, now);
  return html`<div class="small-node" data-node=${node.name}>
    <${NodeName} node=${node} />
    <span class="node-state ${notes.length && node.state === "up" ? "draining" : node.state}" title=${notes.join("\n")}>
      ${notes.length > 0 && node.state === "up" && "⚠ "}
      ${node.state !== "up" ? node.state : most ? html`room <b>${roomGib(most)}</b> GiB` : "no room"}
    </span>
    <button class="cells" aria-label="Details of ${node.name}" onClick=${open}>
      ${gpus.map((gpu) => html`<${SmallGpu} key=${gpu.index} gpu=${gpu} offline=${node.state === "offline"} />`)}
    </button>
  </div>`;
}

export function Gpus({ nodes, now }) {
  const [chosen, choose] = useState({}); // {grid}, or the {node} whose details were asked for
  const grid = chosen.grid ?? sum(nodes, (node) => node.gpus.length) > MAX_GPUS_IN_DETAIL;
  useLayoutEffect(() => {
    const node = [...document.querySelectorAll(".node")].find((box) => box.dataset.node === chosen.node);
    node?.scrollIntoView({ block: "nearest" });
    node?.querySelector("button").focus({ preventScroll: true });
  }, [chosen]);
  const each = (Part) =>
    nodes.map(
      (node) =>
        html`<${Part} key=${node.name} node=${node} now=${now} open=${() => choose({ grid: false, node: node.name })} />`,
    );
  return html`<section class="panel gpus" aria-label="GPUs">
    <header>
      <h2>GPUs</h2>
      <div class="tabs" role="group" aria-label="View">
        <button aria-pressed=${grid} onClick=${() => choose({ grid: true })}>Overview</button>
        <button aria-pressed=${!grid} onClick=${() => choose({ grid: false })}>Details</button>
      </div>
      <ul class="legend">
        ${Object.entries(grid ? { ...PARTS, room: "Room for me" } : PARTS).map(
          ([name, label]) =>
            html`<li><i class="swatch ${name} ${grid && name === "room" ? "open" : ""}"></i>${label}</li>`,
        )}
      </ul>
    </header>
    ${
      !nodes.length
        ? html`<p class="empty">No worker yet. Start one on each GPU server with <code>gpuqueue worker</code>.</p>`
        : grid
          ? html`<div class="small-nodes">${each(SmallNode)}</div>`
          : html`<div class="columns" aria-hidden="true"><span>Memory</span><span>Room for me</span><span>Compute</span></div>
            <div class="nodes">${each(Node)}</div>`
    }
  </section>`;
}
