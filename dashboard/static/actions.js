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

function notify(text, kind = "") {
  const box = document.getElementById("notice");
  render(html`<p class=${kind}><${Prose} text=${text} /></p>`, box);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => render(null, box), NOTICE_MS);
}

function confirmed(question, detail, yes) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-label", question);
  render(
    html`<form method="dialog">
      <h2>${question}</h2>
      <p>${detail}</p>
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

async function send(action, seen) {
  const post = (force) =>
    ask(action, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ seen, force }),
    });
  return post(false).catch(async (error) => {
    if (!error.owners) throw error;
    const { label } = ACTIONS[action];
    const me = session.user;
    const detail = `This touches the work of ${error.owners.join(", ")}. It is recorded on the job as done by ${me}.`;
    return (await confirmed(`${label} someone else's work?`, detail, `${label} anyway`)) && post(true);
  });
}

// `which` is {jobs}, as they are on the screen, or a {filter}, whose jobs the server names first.
async function act(action, { jobs, filter }) {
  const { label, done } = ACTIONS[action];
  try {
    const { counts, ids, seen } = jobs
      ? targetOf(jobs)
      : await (await ask(`targets/${action}?${query(filter)}`)).json();
    const count = sum(Object.values(counts), (n) => n);
    if (!count) return notify(`No such job is left to ${action}.`);
    const what = `${label} ${named(count, ids)}`;
    const stops = action === "cancel" && (filter || ACTIVE.some((state) => counts[state]));
    const detail = `Job ${ids}: ${countsText(counts)}. ${stops ? ENDING : ""}`;
    if ((action === "cancel" || count > 1 || filter) && !(await confirmed(`${what}?`, detail, what))) return undefined;
    const reply = await (await send(action, seen))?.json?.();
    const left = reply?.left ? ` Job ${reply.left} had changed or did not allow it, and was left alone.` : "";
    const notes = (reply?.notes ?? []).map((note) => ` Note: ${note}.`).join("");
    return reply && notify(`${done} ${named(reply.count, reply.ids)}.${left}${notes}`);
  } catch (error) {
    return notify(error.message, "bad");
  } finally {
    refreshNow();
  }
}

const button = (action, text, which, disabled) =>
  html`<button class="action ${action}" disabled=${disabled} onClick=${() => act(action, which)}>${text}</button>`;

// A button for each action that applies to some of `jobs`. They have no keys, so that the focus stays where Hold turns
// into Release.
export function Actions({ jobs, disabled }) {
  return Object.entries(ACTIONS).flatMap(([action, { label, states }]) => {
    const some = jobs.filter((job) => states.includes(job.state));
    return some.length ? button(action, label, { jobs: some }, disabled) : [];
  });
}

// The same for all jobs that pass `filter`, which are in the states `present`. Someone chose to cancel the cancelled
// jobs, so their retry has a button of its own.
export function FilterActions({ filter, present, noun }) {
  return Object.entries(ACTIONS).flatMap(([action, { label, states }]) => {
    const some = states.filter((state) => present.includes(state));
    if (action === "retry")
      return some.map((state) => button(action, `${label} ${state}`, { filter: { ...filter, state } }));
    return some.length ? button(action, `${label} ${noun}`, { filter }) : [];
  });
}
