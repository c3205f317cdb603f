// What chooses the jobs of the list: a state, a time, words, and a user, node or batch that was clicked.

import { narrow } from "./route.js";
import { ACTIVE, ENDED, STATES, WAITING } from "./states.js";
import { html, number, sum, useEffect, useRef } from "./ui.js";

const TYPING_MS = 250;
// Each tab's label, by the states that it shows. Failures come before the other ends.
const TABS = {
  "": "All",
  [ACTIVE.join()]: "Running",
  [WAITING.join()]: "Waiting",
  held: "Held",
  ...Object.fromEntries(["failed", ...ENDED].map((state) => [state, state[0].toUpperCase() + state.slice(1)])),
};
const PERIODS = {
  "": "Any time",
  "1h": "Last hour",
  "12h": "Last 12 hours",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
};

// Enter searches at once, and `onEnter` then goes to the first job of the new list.
function Search({ text, onEnter }) {
  const box = useRef();
  const timer = useRef();
  useEffect(() => {
    if (document.activeElement !== box.current) box.current.value = text;
  }, [text]);
  const search = () => {
    clearTimeout(timer.current);
    narrow({ text: box.current.value });
  };
  const typed = () => {
    clearTimeout(timer.current);
    timer.current = setTimeout(search, TYPING_MS);
  };
  const pressed = (event) => {
    if (!["Enter", "ArrowDown"].includes(event.key) || event.isComposing) return;
    event.preventDefault();
    search();
    onEnter(box.current.value);
  };
  return html`<input ref=${box} id="search" type="search" maxlength="500" aria-label="Search jobs"
    placeholder="Search words or #id  ( / )" onInput=${typed} onKeyDown=${pressed} />`;
}

export function Filters({ filter, counts, onEnter }) {
  const { state = "", since = "", text = "" } = filter;
  const narrowed = filter.user || filter.node || filter.batch || text || since; // the counts are of all jobs
  const count = (states) => sum(states ? states.split(",") : STATES, (name) => counts[name]);
  return html`<div class="tabs" role="group" aria-label="State">
      ${Object.entries(TABS).map(
        ([states, label]) => html`<button aria-pressed=${states === state} onClick=${() => narrow({ state: states })}>
          ${label}${counts && !narrowed && html` <span class="count">${number(count(states))}</span>`}
        </button>`,
      )}
    </div>
    ${[...(state in TABS ? [] : ["state"]), "user", "node", "batch"].map(
      (name) =>
        filter[name] &&
        html`<button class="chip" title="Remove this filter" onClick=${() => narrow({ [name]: "" })}>
        ${name} <b>${filter[name]}</b> ×
      </button>`,
    )}
    <select aria-label="Ended since" value=${since} onChange=${({ target }) => narrow({ since: target.value })}>
      ${Object.entries({ ...PERIODS, [since]: PERIODS[since] ?? `Since ${since}` }).map(
        ([period, label]) => html`<option value=${period}>${label}</option>`,
      )}
    </select>
    <${Search} text=${text} onEnter=${onEnter} />`;
}
