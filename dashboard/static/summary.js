// The headline figures, and who uses what.

import { bestOffer, upTo, whyNoRoom } from "./room.js";
import { showJobs } from "./route.js";
import { ACTIVE, WAITING } from "./states.js";
import { duration, html, jobGpus, number, percent, plural, roomGib, size } from "./ui.js";

const Tile = ({ label, value, unit, detail, state }) => html`<${state ? "button" : "div"} class="panel tile"
  onClick=${state && (() => showJobs({ state }))}>
  <span class="label">${label}</span>
  <span class="value">${value} <small>${unit}</small></span>
  <span class="detail">${detail}</span>
<//>`;

// What the headline counts a GPU as.
function countedAs(gpu) {
  if (gpu.node.condition === "off") return "drained";
  if (["silent", "broken"].includes(gpu.condition) || !gpu.split) return "unavailable";
  if (gpu.in_use) return "in use";
  if (["kept", "drained"].includes(gpu.condition)) return gpu.condition;
  return gpu.offers.length ? "idle" : "not for me";
}

function MostRoom({ gpus }) {
  const best = bestOffer(gpus);
  if (!best)
    return html`<${Tile} label="Most room" value="–" detail=${whyNoRoom(gpus) || "no GPU would take my job now"} />`;
  const detail = [`on ${best.gpu.node.name}:${best.gpu.index}`, upTo(best)].filter(Boolean).join(", ");
  return html`<${Tile} label="Most room" value=${roomGib(best.mib)} unit="GiB" detail=${detail} />`;
}

export function Tiles({ nodes, counts }) {
  const gpus = nodes.flatMap((node) => jobGpus(node).map((gpu) => ({ ...gpu, node })));
  const count = (use) => gpus.filter((gpu) => countedAs(gpu) === use).length;
  const rest = ["idle", "kept", "not for me", "drained", "unavailable"].filter((use) => use === "idle" || count(use));
  const withJobs = gpus.filter((gpu) => gpu.jobs.length && gpu.node.state !== "offline");
  return html`<div class="tiles">
    <${Tile} label="GPUs in use" value=${number(count("in use"))} unit="of ${number(gpus.length)}"
      detail=${rest.map((use) => `${number(count(use))} ${use}`).join(", ")} />
    <${MostRoom} gpus=${gpus} />
    <${Tile} label="Running" value=${number(counts.running)} state=${ACTIVE.join()}
      detail=${counts.unknown ? `and ${number(counts.unknown)} unknown` : `on ${plural(withJobs.length, "GPU")}`} />
    <${Tile} label="Queued" value=${number(counts.queued)} detail="and ${number(counts.held)} held" state=${WAITING.join()} />
    <${Tile} label="Failed" value=${number(counts.failed)} detail="${number(counts.succeeded)} succeeded" state="failed" />
  </div>`;
}

const amounts = ({ cpus, ram_mib: ram }, whose) => [
  cpus && `${plural(cpus, "core")} ${whose}`,
  ram && `${size(ram)} of host memory ${whose}`,
];

function rules(limits) {
  const { max_gpus: gpus, user_gpus: own, max_time_s: longest, time_limit_s: usual, admins } = limits;
  return [
    gpus && `${plural(gpus, "GPU")} per user`,
    ...Object.entries(own).map(([user, count]) => `${plural(count, "GPU")} for ${user}`),
    ...amounts(limits.max_resources, "per user"),
    ...Object.entries(limits.user_resources).flatMap(([user, most]) => amounts(most, `for ${user}`)),
    limits.short_gpus && `${plural(limits.short_gpus, "GPU")} kept for jobs of up to ${duration(limits.short_time_s)}`,
    usual && `default time limit ${duration(usual)}`,
    longest && `time limits up to ${duration(longest)}`,
    admins.length && `set by ${admins.join(", ")}`,
  ].filter(Boolean);
}

export function Users({ users, limits }) {
  const said = rules(limits);
  const held = (user) => user.jobs_mib + user.untaken_mib + user.outside_mib;
  const most = Math.max(...users.map(held));
  const row = (user) => html`<li key=${user.name}>
    <button class="link" title="Show their jobs" onClick=${() => showJobs({ user: user.name })}>${user.name}</button>
    <span class="figure"><b>${size(user.gpus ? held(user) : null)}</b></span>
    <div class="bar thin plain">
      ${["jobs", "untaken", "outside"].map(
        (name) =>
          user[`${name}_mib`] > 0 &&
          html`<span class="part ${name}" style=${{ width: percent(user[`${name}_mib`], most) }}></span>`,
      )}
    </div>
    <span class="detail">
      <span>${[user.jobs && plural(user.jobs, "job"), user.gpus && plural(user.gpus, "GPU")].filter(Boolean).join(", ")}</span>
      ${user.unknown > 0 && html`<span class="toned unknown">${plural(user.unknown, "job")} unknown</span>`}
      ${user.outside_mib > 0 && html`<span>${size(user.outside_mib)} outside the queue</span>`}
    </span>
  </li>`;
  return html`<section class="panel users" aria-label="Who uses what">
    <header><h2>Who uses what</h2></header>
    ${users.length ? html`<ul class="rows">${users.map(row)}</ul>` : html`<p class="empty">Nobody is on a GPU.</p>`}
    ${said.length > 0 && html`<footer><p class="detail">Limits: ${said.join("; ")}</p></footer>`}
  </section>`;
}
