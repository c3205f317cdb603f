// One node in detail: a bar for each GPU, its room, and what holds it outside the queue.

import { nodeLabel, Sign, signOf } from "./conditions.js";
import { offerText, upTo } from "./room.js";
import { jobLink, showJobs } from "./route.js";
import { clock, html, jobGpus, Prose, percent, plural, roomGib, size } from "./ui.js";

const MAKERS_WORDS = /^(NVIDIA |GeForce |Tesla )+/;
const BEFORE_PROFILE = /^.* (?=MIG )/;
export const PARTS = {
  jobs: "Queue jobs",
  untaken: "Reserved, not yet taken",
  outside: "Outside the queue",
  room: "Unused",
};

const isSlice = (gpu) => gpu.parent != null;
export const underTheirCards = (gpus) =>
  gpus.toSorted((a, b) => (a.parent ?? a.index) - (b.parent ?? b.index) || a.index - b.index);
export const modelName = (gpu) => gpu.name.replace(isSlice(gpu) ? BEFORE_PROFILE : MAKERS_WORDS, "");
const partsText = ({ split }) =>
  Object.entries(PARTS)
    .map(([name, label]) => `${label}: ${size(split[`${name}_mib`])}`)
    .join("; ");

// What stands in place of a GPU's figures, if it has none that can be believed.
export function withoutFigures(gpu, node) {
  if (node.state === "offline") return node.condition === "off" ? "drained, and off" : "no reading";
  if (gpu.sliced) return "cut into MIG slices, which take the jobs";
  if (gpu.condition === "broken" && (gpu.problem || !gpu.jobs.length))
    return `unavailable: ${gpu.problem ?? "its worker has stepped aside"}`;
  return !gpu.split && (gpu.problem ? `unavailable: ${gpu.problem}` : "no memory figures");
}

const ownerOf = (one) => one.user ?? (one.pid == null ? "unlisted" : "unknown owner");
const owners = (gpu) => [...new Set(gpu.outside.map((one) => (one.is_desktop ? "desktop" : ownerOf(one))))].join(", ");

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
    ${part("untaken")}${part("outside", owners(gpu))}
  </div>`;
}

function RoomFigure({ gpu }) {
  const [offer] = gpu.offers;
  if (!offer) return html`<span class="figure room">${gpu.why_no_room}</span>`;
  // An empty card takes a job of the size on its box, which is a little more than the driver reports.
  const amount =
    gpu.is_empty && offer.mib >= gpu.total_mib
      ? html`all <b>${roomGib(offer.mib).replace(/\.0$/, "")}</b> GiB`
      : html`<b>${roomGib(offer.mib)}</b> of ${Math.round(gpu.total_mib / 1024)} GiB`;
  return html`<span class="figure room">${amount}${offer.max_time_s && html` <small>${upTo(offer)}</small>`}</span>`;
}

function Kept({ kept, now }) {
  const until = kept.until > now ? `until about ${clock(kept.until)}` : "until the jobs in its way end";
  return html`<p class="more kept">Kept for <a href=${jobLink(kept.job)}>job ${kept.job}</a> of ${kept.user}, ${until}</p>`;
}

const Outside = ({ gpu, open }) => html`<details class="more outsiders" open=${open}>
  <summary>Outside the queue: ${owners(gpu)}</summary>
  <table>
    ${gpu.outside.map(
      (one) => html`<tr key=${one.pid}>
        <th scope="row">${ownerOf(one)}</th>
        <td class="figure">${one.mib != null && one.mib < 1024 ? `${one.mib} MiB` : size(one.mib)}</td>
        <td>${
          one.pid == null
            ? "memory for which the driver lists no process"
            : html`${one.command && html`<code>${one.command}</code> `}<span>(${one.is_desktop && "desktop, "}pid ${one.pid})</span>`
        }</td>
      </tr>`,
    )}
  </table>
</details>`;

function Gpu({ gpu, node, now, isAlone }) {
  const blank = withoutFigures(gpu, node);
  const sign = signOf(gpu);
  const about = `${gpu.name}, ${size(gpu.total_mib)}${isSlice(gpu) ? `, a slice of GPU ${gpu.parent}` : ""}`;
  const jobs = node.state === "offline" ? [] : gpu.jobs;
  return html`<li class="gpu is-${gpu.condition} ${isSlice(gpu) ? "slice" : ""}">
    <span class="index">${gpu.index}</span>
    <span class="model" title=${about}>${modelName(gpu)}</span>
    <span class="mark">${sign && sign !== "room" && !gpu.sliced && html`<${Sign} name=${sign} />`}</span>
    ${
      blank
        ? html`<div class="bar blank ${gpu.condition === "broken" && !gpu.sliced ? "bad" : ""}">
          <span>${blank}</span>
          ${jobs.map((job) => html`<a href=${jobLink(job.id)}>job ${job.id} of ${job.user}</a>`)}
          ${gpu.unknown.map((job) => html`<a class="state unknown" href=${jobLink(job.id)}>job ${job.id} of ${job.user}: unknown</a>`)}
        </div>`
        : html`<${Bar} gpu=${gpu} />
          <${RoomFigure} gpu=${gpu} />
          <span class="figure util" title="Compute in use">
            <i class="dial" style=${{ "--share": `${gpu.util ?? 0}%` }}></i>${gpu.util == null ? "–" : `${gpu.util}%`}
          </span>
          ${gpu.problem && html`<p class="more note">${gpu.problem}</p>`}
          ${gpu.kept && html`<${Kept} kept=${gpu.kept} now=${now} />`}
          ${gpu.offers.slice(1).map((offer) => html`<p class="more">Room of ${offerText(offer)}</p>`)}
          ${gpu.outside.length > 0 && html`<${Outside} key="outside" gpu=${gpu} open=${isAlone} />`}`
    }
  </li>`;
}

export const Node = ({ node, now, isAlone }) => html`<div class="node" data-node=${node.name}>
  <div class="node-name">
    <button class="link" title="Show its jobs" onClick=${() => showJobs({ node: node.name })}>${node.name}</button>
    <span class="node-state is-${node.condition}">${nodeLabel(node) ?? plural(jobGpus(node).length, "GPU")}</span>
  </div>
  <ul>
    ${node.notes.map((note) => html`<li class="note"><${Prose} text=${note} /></li>`)}
    ${underTheirCards(node.gpus).map((gpu) => html`<${Gpu} key=${gpu.index} ...${{ gpu, node, now, isAlone }} />`)}
    ${node.state !== "offline" && html`<li key="host" class="host">Free: ${node.free}</li>`}
  </ul>
</div>`;
