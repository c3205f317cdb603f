// The list of jobs, with its filter. The server searches and cuts it, so its cost does not grow with the queue.

import { Actions } from "./actions.js";
import { isRefusal, useLive } from "./live.js";
import { jobLink, narrow, query } from "./route.js";
import { ENDED, gib, holdsSelection, html, number, place, plural, Prose, ranFor, size, State, STATES, sum } from "./ui.js";
import { useEffect, useRef, useState } from "./ui.js";

const LIMITS = [100, 300, 1000];
const TYPING_MS = 250;
const TABS = { "": "All", "running,unknown": "Running", "queued,held": "Waiting", failed: "Failed", succeeded: "Succeeded", cancelled: "Cancelled" };

// What runs, then what waits, then the latest to end.
const rank = (job) => (ENDED.includes(job.state) ? STATES.length : STATES.indexOf(job.state));
const byUrgency = (a, b) => rank(a) - rank(b) || b.finished_at - a.finished_at || a.id - b.id;

// While someone is on a row by keyboard, or has selected text, rows keep their places: moving one would lose both.
function useOrder(jobs, body) {
  const places = useRef(new Map());
  const sorted = jobs.toSorted(byUrgency);
  if (body?.querySelector(":focus-visible") || holdsSelection(body)) {
    const at = (job) => places.current.get(job.id) ?? places.current.size;
    sorted.sort((a, b) => at(a) - at(b));
  }
  places.current = new Map(sorted.map((job, index) => [job.id, index]));
  return sorted;
}

function memory(job) {
  if (ENDED.includes(job.state)) return job.peak_mib ? size(job.peak_mib) : "";
  if (job.used_mib == null) return job.mem_mib ? size(job.mem_mib) : "";
  return job.mem_mib ? `${gib(job.used_mib)} / ${size(job.mem_mib)}` : size(job.used_mib);
}

const Row = ({ job, now, chosen, toggle }) => html`<tr class=${chosen ? "chosen" : ""} data-job=${job.id}>
  <td class="choose"><input type="checkbox" aria-label="Select job ${job.id}" checked=${chosen} onChange=${toggle} /></td>
  <td class="id">${job.id}</td>
  <td class="status"><${State} state=${job.state} /></td>
  <td class="name">
    <a href=${jobLink(job.id)} title=${job.command}>${job.name || job.command}</a>
    ${job.reason && job.state !== "held" && html`<span class="reason ${job.state}"><${Prose} text=${job.reason} /></span>`}
  </td>
  <td class="user">${job.user}</td>
  <td class="place">${place(job)}</td>
  <td class="memory">${memory(job)}</td>
  <td class="time">${ranFor(job, now)}</td>
  <td class="actions"><${Actions} jobs=${[job]} /></td>
</tr>`;

function Search({ text }) {
  const box = useRef();
  const timer = useRef();
  useEffect(() => {
    if (document.activeElement !== box.current) box.current.value = text;
  }, [text]);
  const typed = () => {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => narrow({ text: box.current.value }), TYPING_MS);
  };
  return html`<input ref=${box} id="search" type="search" maxlength="500" aria-label="Search jobs"
    placeholder="Search name, command or id  ( / )" onInput=${typed} />`;
}

function Filters({ filter, counts }) {
  const narrowed = filter.user || filter.node || filter.batch || filter.text; // the counts are of all jobs
  const count = (states) => sum(states ? states.split(",") : STATES, (state) => counts[state]);
  return html`<div class="tabs" role="group" aria-label="State">
      ${Object.entries(TABS).map(
        ([state, label]) => html`<button aria-pressed=${state === (filter.state ?? "")} onClick=${() => narrow({ state })}>
          ${label}${counts && !narrowed && html` <span class="count">${number(count(state))}</span>`}
        </button>`,
      )}
    </div>
    ${["user", "node", "batch"].map(
      (name) => filter[name] && html`<button class="chip" title="Remove this filter" onClick=${() => narrow({ [name]: "" })}>
        ${name} <b>${filter[name]}</b> ×
      </button>`,
    )}
    <${Search} text=${filter.text ?? ""} />`;
}

export function JobList({ filter, counts, paused }) {
  const [limit, setLimit] = useState(LIMITS[0]);
  const [ids, setIds] = useState(new Set());
  const { data, error, loading } = useLive(paused ? null : `jobs?${query({ ...filter, limit })}`);
  const refused = isRefusal(error);
  const body = useRef();
  const jobs = useOrder(refused ? [] : (data?.jobs ?? []), body.current);
  const chosen = jobs.filter((job) => ids.has(job.id));
  const toggle = (id) => setIds((last) => new Set(last.has(id) ? [...last].filter((n) => n !== id) : [...last, id]));
  const toggleAll = () => setIds(new Set(chosen.length ? [] : jobs.map((job) => job.id)));
  const more = LIMITS.find((n) => n > limit);
  return html`<section id="jobs" class="panel joblist" tabindex="-1" aria-label="Jobs" aria-busy=${loading && !paused}>
    <header><h2>Jobs</h2><${Filters} filter=${filter} counts=${counts} /></header>
    ${data?.batch && !refused && !loading && html`<div class="toolbar">
      <span>Batch ${data.batch.id} of ${data.batch.user}: ${plural(data.batch.last_job - data.batch.first_job + 1, "job")}</span>
      <${Actions} batch=${data.batch} suffix=" batch" />
    </div>`}
    <table hidden=${!jobs.length}>
      <thead><tr>
        <th class="choose"><input type="checkbox" aria-label="Select all listed" checked=${chosen.length > 0}
          indeterminate=${chosen.length > 0 && chosen.length < jobs.length} onChange=${toggleAll} /></th>
        <th class="id">ID</th><th class="status">State</th><th>Name</th><th class="user">User</th><th class="place">Where</th>
        <th class="memory">Memory</th><th class="time">Time</th><th class="actions" aria-label="Actions"></th>
      </tr></thead>
      <tbody ref=${body}>
        ${jobs.map((job) => html`<${Row} key=${job.id} job=${job} now=${data.now} chosen=${ids.has(job.id)} toggle=${() => toggle(job.id)} />`)}
      </tbody>
    </table>
    ${refused ? html`<p class="empty"><${Prose} text=${error.message} /></p>` : data && !jobs.length && html`<p class="empty">No job ${query(filter) ? "matches" : "yet"}.</p>`}
    ${data?.truncated && !refused && html`<footer>
      The list is cut to ${plural(jobs.length, "job")}; search and filters look at all.
      ${more && html`<button onClick=${() => setLimit(more)}>Show ${number(more)}</button>`}
    </footer>`}
    ${chosen.length > 0 && html`<div class="chosen-bar" role="group" aria-label="Selected jobs">
      <b>${number(chosen.length)} selected</b><${Actions} jobs=${chosen} /><button onClick=${toggleAll}>Clear</button>
    </div>`}
  </section>`;
}
