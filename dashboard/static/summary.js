// The headline figures, and who uses what.

import { showJobs } from "./route.js";
import { ACTIVE, WAITING } from "./states.js";
import { duration, html, jobGpus, number, percent, plural, roomGib, size, sum } from "./ui.js";

const usable = (nodes) =>
  nodes.flatMap((node) =>
    node.state === "offline" ? [] : node.gpus.filter((gpu) => gpu.split).map((gpu) => ({ ...gpu, node })),
  );

const Tile = ({ label, value, unit, detail, state }) => html`<${state ? "button" : "div"} class="panel tile"
  onClick=${state && (() => showJobs({ state }))}>
  <span class="label">${label}</span>
  <span class="value">${value} <small>${unit}</small></span>
  <span class="detail">${detail}</span>
<//>`;

export function Tiles({ nodes, counts }) {
  const gpus = usable(nodes);
  const unused = gpus.filter((gpu) => !gpu.in_use);
  const idle = unused.filter((gpu) => gpu.my_room_mib).length;
  const away = sum(nodes, (node) => jobGpus(node).length) - gpus.length;
  const others = { "not for me": unused.length - idle, unavailable: away };
  const [best] = gpus.filter((gpu) => gpu.my_room_mib).sort((a, b) => b.my_room_mib - a.my_room_mib);
  return html`<div class="tiles">
    <${Tile} label="GPUs in use" value=${number(gpus.length - unused.length)} unit="of ${number(gpus.length + away)}"
      detail="${number(idle)} idle${Object.entries(others)
        .map(([what, n]) => (n ? `, ${number(n)} ${what}` : ""))
        .join("")}" />
    <${Tile} label="Most room" value=${best ? roomGib(best.my_room_mib) : "–"} unit=${best && "GiB"}
      detail=${best ? `on ${best.node.name}:${best.index}` : "no GPU would take my job now"} />
    <${Tile} label="Running" value=${number(counts.running)} state=${ACTIVE.join()}
      detail=${counts.unknown ? `and ${number(counts.unknown)} unknown` : `on ${plural(gpus.filter((gpu) => gpu.jobs.length).length, "GPU")}`} />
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
