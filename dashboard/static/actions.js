// Cancel, retry, hold and release, with the questions that come before them.

import { ask, refreshNow } from "./live.js";
import { html, plural, Prose, render } from "./ui.js";

const NOTICE_MS = 6000;
const ACTIONS = {
  hold: { label: "Hold", done: "Held", states: ["queued"] },
  release: { label: "Release", done: "Released", states: ["held"] },
  retry: { label: "Retry", done: "Queued again:", states: ["failed", "cancelled"] },
  cancel: { label: "Cancel", done: "Cancelled", states: ["queued", "held", "running", "unknown"] },
};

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
    dialog.onclose = () => (dialog.remove(), resolve(dialog.returnValue === "yes"));
  });
}

// `target` is {ids} or {batch}.
async function act(action, target) {
  const { label, done } = ACTIONS[action];
  const { ids, batch } = target;
  const what = batch ? `batch ${batch}` : ids.length > 1 ? plural(ids.length, "job") : `job ${ids[0]}`;
  const send = (force) =>
    ask(action, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...target, force }),
    });
  const ending = "A running job is stopped, and loses what it has not saved.";
  if (action === "cancel" && !(await confirmed(`Cancel ${what}?`, ending, `Cancel ${what}`))) return;
  try {
    const reply = await send(false).catch(async (error) => {
      if (!error.owners) throw error;
      const me = document.getElementById("app").dataset.user;
      const detail = `This touches the work of ${error.owners.join(", ")}. It is recorded on the job as done by ${me}.`;
      return (await confirmed(`${label} someone else's work?`, detail, `${label} anyway`)) && send(true);
    });
    if (reply) notify(`${done} ${plural((await reply.json()).count, "job")}.`);
  } catch (error) {
    notify(error.message, "bad");
  }
  refreshNow();
}

// A button for each action that applies to some of `jobs`, or of `batch`. They have no keys, so that the focus stays
// where Hold turns into Release.
export function Actions({ jobs, batch, suffix = "" }) {
  return Object.entries(ACTIONS).flatMap(([action, { label, states }]) => {
    const ids = jobs?.filter((job) => states.includes(job.state)).map((job) => job.id);
    if (batch ? !states.some((state) => batch.counts[state]) : !ids.length) return [];
    const target = batch ? { batch: batch.id } : { ids };
    return html`<button class=${action} onClick=${() => act(action, target)}>${label}${suffix}</button>`;
  });
}
