// The list of jobs. The server searches and cuts it, so its cost does not grow with the queue.

import { Actions, FilterActions } from "./actions.js";
import { Download } from "./download.js";
import { Filters } from "./filters.js";
import { isRefusal, useLive } from "./live.js";
import { jobLink, narrow, query } from "./route.js";
import { session } from "./signin.js";
import { ENDED, STATES } from "./states.js";
import {
  clock,
  countsText,
  duration,
  gib,
  holdsSelection,
  html,
  number,
  Prose,
  place,
  plural,
  ranFor,
  ranges,
  State,
  size,
  startsAbout,
  useLayoutEffect,
  useRef,
  useState,
} from "./ui.js";

const LIMITS = [100, 300, 1000];
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const CAN_HOVER = matchMedia("(hover: hover)").matches; // on a touch screen, what was last tapped stays hovered

// What runs, then what waits, then the latest to end.
const rank = (job) => (ENDED.includes(job.state) ? STATES.length : STATES.indexOf(job.state));
const byUrgency = (a, b) => rank(a) - rank(b) || b.finished_at - a.finished_at || a.id - b.id;

// While someone points at a row, is on one by keyboard or has selected text, the rows of one filter keep their places.
// The job with the id `first`, which a search for that number names, stands above all others.
function useOrder(jobs, body, filter, first) {
  const places = useRef(new Map());
  const placedFor = useRef(filter);
  const sorted = jobs.toSorted((a, b) => (b.id === first) - (a.id === first) || byUrgency(a, b));
  const attended =
    body?.querySelector(":focus-visible") || (CAN_HOVER && body?.matches(":hover")) || holdsSelection(body);
  if (attended && placedFor.current === filter) {
    const at = (job) => places.current.get(job.id) ?? places.current.size;
    sorted.sort((a, b) => at(a) - at(b));
  }
  places.current = new Map(sorted.map((job, index) => [job.id, index]));
  placedFor.current = filter;
  return sorted;
}

function memory(job) {
  if (ENDED.includes(job.state)) return job.peak_mib ? size(job.peak_mib) : "";
  if (job.used_mib == null) return job.mem_mib ? size(job.mem_mib) : "";
  return job.mem_mib ? `${gib(job.used_mib)} / ${size(job.mem_mib)}` : size(job.used_mib);
}

const Row = ({ job, now, chosen, toggle, outdated }) => html`<tr class=${chosen ? "chosen" : ""} data-job=${job.id}>
  <td class="choose"><input type="checkbox" aria-label="Select job ${job.id}" checked=${chosen} onChange=${toggle} /></td>
  <td class="id">${job.id}</td>
  <td class="status"><${State} state=${job.state} /></td>
  <td class="name">
    <a href=${jobLink(job.id)} title=${job.command}>${job.name || job.command}</a>
    ${job.reason && job.state !== "held" && html`<span class="reason ${job.state}"><${Prose} text=${job.reason} /></span>`}
  </td>
  <td class="user"><button class="link" title="Show only this user's jobs" onClick=${() => narrow({ user: job.user })}>${job.user}</button></td>
  <td class="batch"><button class="link" title="Show only the jobs of batch ${job.batch}" onClick=${() => narrow({ batch: job.batch })}>${job.batch}</button></td>
  <td class="place">${place(job)}</td>
  <td class="memory">${memory(job)}</td>
  <td class="util">${job.util == null ? "" : `${job.util}%`}</td>
  <td class="time" title=${startsAbout(job, now)}>
    ${job.expected_start_at ? html`<span class="detail">in ~${duration(job.expected_start_at - now)}</span>` : ranFor(job, now)}
  </td>
  <td class="ended">${job.finished_at && clock(job.finished_at)}</td>
  <td class="actions"><${Actions} jobs=${[job]} disabled=${outdated} /></td>
</tr>`;

// Actions on all jobs that pass the filter, listed or not. Without a user or a batch, they take only my own.
function Toolbar({ filter, batch, offered }) {
  const me = session.user;
  const wanted = { ...filter, user: filter.user || (batch ? "" : me) };
  const wholeBatch = batch && query(filter) === query({ batch: filter.batch });
  const about = wholeBatch
    ? `Batch ${batch.id} of ${batch.user}: ${countsText(batch.counts)}`
    : `All ${wanted.user === me ? "my" : `${wanted.user || batch.user}'s`} jobs that match`;
  const buttons = FilterActions({ filter: wanted, offered, noun: wholeBatch ? "batch" : "all" });
  return (batch || buttons.length > 0) && html`<div class="toolbar"><span>${about}</span>${buttons}</div>`;
}

export function JobList({ filter, counts, paused }) {
  const [limit, setLimit] = useState(LIMITS[0]);
  const asked = query(filter);
  const { data, error, path } = useLive(paused ? null : `jobs?limit=${limit}&${asked}`);
  const answered = path?.replace(/^[^&]*&/, "");
  const refused = isRefusal(error);
  const outdated = answered !== asked || Boolean(error); // the rows may be those of an earlier filter
  const body = useRef();
  const jobs = useOrder(refused ? [] : (data?.jobs ?? []), body.current, answered, data?.first);

  const [ids, setIds] = useState(new Set());
  useLayoutEffect(() => setIds(new Set()), [asked]);
  const chosen = jobs.filter((job) => ids.has(job.id));
  const choose = (some) => setIds(new Set(some.map((job) => job.id)));
  const toggle = (job) => choose(ids.has(job.id) ? chosen.filter((other) => other !== job) : [...chosen, job]);
  const toggleAll = () => choose(chosen.length ? [] : jobs);

  const [entered, setEntered] = useState(null); // the search whose first job gets the focus once it is listed
  useLayoutEffect(() => {
    if (entered !== (filter.text ?? "") || outdated) return;
    if (document.activeElement.value === entered) body.current.querySelector("a")?.focus();
    setEntered(null);
  });

  const exported = query({ ...filter, ids: ranges(chosen.map((job) => job.id)), zone: ZONE });
  const more = LIMITS.find((n) => n > limit);
  return html`<section id="jobs" class="panel joblist" tabindex="-1" aria-label="Jobs" aria-busy=${answered !== asked}>
    <header><h2>Jobs</h2><${Filters} filter=${filter} counts=${counts} onEnter=${setEntered} /></header>
    ${asked && data && !outdated && html`<${Toolbar} ...${data} filter=${filter} />`}
    <table hidden=${!jobs.length}>
      <thead><tr>
        <th class="choose"><input type="checkbox" aria-label="Select all listed" checked=${chosen.length > 0}
          indeterminate=${chosen.length > 0 && chosen.length < jobs.length} onChange=${toggleAll} /></th>
        <th class="id">ID</th><th class="status">State</th><th>Name</th><th class="user">User</th>
        <th class="batch">Batch</th><th class="place">Where</th>
        <th class="memory">Memory</th><th class="util" title="Mean use of its GPUs' compute">Compute</th>
        <th class="time">Time</th><th class="ended">Ended</th><th class="actions" aria-label="Actions"></th>
      </tr></thead>
      <tbody ref=${body}>
        ${jobs.map((job) => html`<${Row} key=${job.id} job=${job} now=${data.now} chosen=${ids.has(job.id)} toggle=${() => toggle(job)} outdated=${outdated} />`)}
      </tbody>
    </table>
    ${refused ? html`<p class="empty"><${Prose} text=${error.message} /></p>` : data && !jobs.length && html`<p class="empty">No job ${asked ? "matches" : "yet"}.</p>`}
    ${
      jobs.length > 0 &&
      html`<footer>
      ${data.truncated ? `The list is cut to ${plural(jobs.length, "job")}; search and filters look at all.` : plural(jobs.length, "job")}
      ${data.truncated && more && html`<button onClick=${() => setLimit(more)}>Show more</button>`}
      <${Download} path="jobs.csv" query=${exported}>Download ${chosen.length > 0 && `${number(chosen.length)} selected `}as CSV<//>
    </footer>`
    }
    ${
      chosen.length > 0 &&
      html`<div class="chosen-bar" role="group" aria-label="Selected jobs">
      <b>${number(chosen.length)} selected</b><${Actions} jobs=${chosen} disabled=${outdated} several />
      <${Download} path="jobs.csv" query=${exported}>CSV<//><button onClick=${toggleAll}>Clear</button>
    </div>`
    }
  </section>`;
}
