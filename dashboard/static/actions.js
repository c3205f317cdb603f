// Cancel, retry, hold and release, with the questions that come before them. Each order tells the server the state
// in which the user saw each job, and the server leaves alone those that have changed.

import { ask, refreshNow } from "./live.js";
import { query } from "./route.js";
import { session } from "./signin.js";
import { ACTIONS, ACTIVE } from "./states.js";
import { countsText, html, Prose, plural, ranges, render, sum } from "./ui.js";

const NOTICE_MS = 6000;
const ENDING = "A running job is stopped, and loses what it has not saved.";

let noticeTimer;
let isActing = false; // while a question is being prepared, a further click must not open a second one

const closeNotice = () => render(null, document.getElementById("notice"));

// A notice that says more than "done" stays until it is closed.
function notify(lines, { kind = "", stays = false } = {}) {
  render(
    html`<p class="notice ${kind}">
      ${lines.map((line) => html`<span><${Prose} text=${line} /></span>`)}
      ${stays && html`<button onClick=${closeNotice}>Close</button>`}
    </p>`,
    document.getElementById("notice"),
  );
  clearTimeout(noticeTimer);
  if (!stays) noticeTimer = setTimeout(closeNotice, NOTICE_MS);
}

function confirmed(question, detail, yes, warnings = []) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-label", question);
  render(
    html`<form method="dialog">
      <h2>${question}</h2>
      <p>${detail}</p>
      ${warnings.length > 0 && html`<p class="why held">${warnings.map((line) => html`<span>${line}</span>`)}</p>`}
      <div class="buttons"><button value="" autofocus>Go back</button><button value="yes" class="danger">${yes}</button></div>
    </form>`,
    dialog,
  );
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

// The second click of a double click, or a key that is held down, would hit whatever the first one has put there.
export function ignoreRepeats(event) {
  const repeats = event.type === "click" ? event.detail > 1 : event.repeat && event.key !== "Tab";
  if (repeats && event.target.closest("button.action, dialog")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

// What an action would touch: `counts` by state, `ids` to show, and `seen` for the server.
function targetOf(jobs) {
  const byState = Object.entries(Object.groupBy(jobs, (job) => job.state));
  const each = (figure) => Object.fromEntries(byState.map(([state, some]) => [state, figure(some)]));
  const ids = (some) => ranges(some.map((job) => job.id));
  return { counts: each((some) => some.length), seen: each(ids), ids: ids(jobs) };
}

const named = (count, ids) => (count === 1 ? `job ${ids}` : plural(count, "job"));

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await ask(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

async function send(action, seen) {
  return post(action, { seen }).catch(async (error) => {
    if (!error.owners) throw error;
    const { label } = ACTIONS[action];
    const me = session.user;
    const detail = `This touches the work of ${error.owners.join(", ")}. It is recorded on the job as done by ${me}.`;
    const isMeant = await confirmed(`${label} someone else's work?`, detail, `${label} anyway`);
    return isMeant && post(action, { seen, force: true });
  });
}

// `which` is {jobs}, as they are on the screen, or a {filter}, whose jobs the server names first.
async function act(action, { jobs, filter }) {
  if (isActing) return;
  isActing = true;
  closeNotice();
  try {
    const { counts, ids, seen } = jobs
      ? targetOf(jobs)
      : await (await ask(`targets/${action}?${query(filter)}`)).json();
    const count = sum(Object.values(counts), (n) => n);
    if (!count) {
      notify([`No such job is left to ${action}.`]);
      return;
    }
    const { warnings } = await post(`preview/${action}`, { seen });
    const what = `${ACTIONS[action].label} ${named(count, ids)}`;
    const stops = action === "cancel" && (filter || ACTIVE.some((state) => counts[state]));
    const detail = `Job ${ids}: ${countsText(counts)}. ${stops ? ENDING : ""}`;
    const asks = action === "cancel" || count > 1 || filter || warnings.length > 0;
    if (asks && !(await confirmed(`${what}?`, detail, what, warnings))) return;
    isActing = false;
    const reply = await send(action, seen);
    if (reply) notify(reply.lines, { stays: !reply.is_plain });
  } catch (error) {
    notify([error.message], { kind: "bad" });
  } finally {
    isActing = false;
    refreshNow();
  }
}

const button = (action, text, which, disabled) =>
  html`<button class="action ${action}" disabled=${disabled} onClick=${() => act(action, which)}>${text}</button>`;

// Someone chose to cancel the cancelled jobs, so among several jobs their retry has a button of its own.
const isByState = (action) => action === "retry";

// A button for each action that would change some of `jobs`. They have no keys, so that the focus stays where Hold
// turns into Release.
export function Actions({ jobs, disabled, several }) {
  return Object.entries(ACTIONS).flatMap(([action, { label, states }]) => {
    const some = jobs.filter((job) => job.actions.includes(action));
    const groups =
      several && isByState(action)
        ? states.map((state) => [`${label} ${state}`, some.filter((job) => job.state === state)])
        : [[label, some]];
    return groups.flatMap(([text, group]) => (group.length ? button(action, text, { jobs: group }, disabled) : []));
  });
}

// The same for all jobs that pass `filter`. `offered` has the states in which each action would change one of them.
export function FilterActions({ filter, offered, noun }) {
  return Object.entries(ACTIONS).flatMap(([action, { label, states }]) => {
    const some = states.filter((state) => offered[action]?.includes(state));
    if (isByState(action))
      return some.map((state) => button(action, `${label} ${state}`, { filter: { ...filter, state } }));
    return some.length ? button(action, `${label} ${noun}`, { filter }) : [];
  });
}
