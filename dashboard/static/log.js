// One attempt's output, followed by offset.

import { Download } from "./download.js";
import { ask, repeat } from "./live.js";
import { Terminal } from "./terminal.js";
import { holdsSelection, html, Prose, useEffect, useLayoutEffect, useRef, useState } from "./ui.js";

const NEAR_END_PX = 24;
const drawn = new WeakMap(); // Preact skips a node that it is given again

function draw(line) {
  if (!drawn.has(line)) {
    const spans = line.spans.map(([text, classes]) => (classes ? html`<span class=${classes}>${text}</span>` : text));
    drawn.set(line, html`<div key=${line.key}>${spans}</div>`);
  }
  return drawn.get(line);
}

// A job across nodes has one log for each rank.
export function Log({ ranks, ...rest }) {
  const [rank, choose] = useState(0);
  const chooser =
    ranks > 1 &&
    html`<select aria-label="Rank" value=${rank} onChange=${({ target }) => choose(Number(target.value))}>
      ${Array.from({ length: ranks }, (_, number) => html`<option value=${number}>Rank ${number}</option>`)}
    </select>`;
  return html`<${RankLog} key=${rank} rank=${rank} chooser=${chooser} ...${rest} />`;
}

function RankLog({ id, attempt, rank, title, chooser }) {
  const [terminal] = useState(() => new Terminal());
  const [status, setStatus] = useState({ note: "" });
  const [following, setFollowing] = useState(true);
  const box = useRef();

  useEffect(() => {
    let offset = 0;
    return repeat(async (signal) => {
      if (holdsSelection(box.current)) return false; // new output could push out or overwrite what is being copied
      try {
        const reply = await ask(`jobs/${id}/log?attempt=${attempt}&rank=${rank}&offset=${offset}`, { signal });
        const bytes = await reply.arrayBuffer();
        const [start, next, complete] = ["Start", "Next", "Complete"].map((name) =>
          Number(reply.headers.get(`Log-${name}`)),
        );
        if (!offset || start !== offset) terminal.startOver(start > 0); // these are the last lines, not the next ones
        terminal.write(bytes);
        offset = next;
        const note = decodeURIComponent(reply.headers.get("Log-Note"));
        setStatus({ read: true, complete, note, endOnly: Boolean(note) });
        return complete && !note; // the node may come back with the whole log
      } catch (error) {
        setStatus({ note: error.message });
        return false;
      }
    });
  }, []);

  useLayoutEffect(() => {
    if (following) box.current.scrollTop = box.current.scrollHeight;
  }, [status, following]);

  const scrolled = ({ target }) =>
    setFollowing(target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_END_PX);
  const blank = terminal.lines.length === 1 && !terminal.lines[0].length;
  const lines = terminal.lines.at(-1).length ? terminal.lines : terminal.lines.slice(0, -1);
  return html`<header>
    <h2>${title}</h2>
    ${chooser}
    ${status.read && html`<${Download} path="jobs/${id}/download" query="attempt=${attempt}&rank=${rank}">Download${status.endOnly ? " only the end" : ""}<//>`}
  </header>
  <div class="log-frame">
    ${status.note && html`<p class="note"><${Prose} text=${status.note} /></p>`}
    <div class="log" ref=${box} tabindex="0" role="region" aria-label="Output" onScroll=${scrolled}>
      ${terminal.dropped && html`<div class="black">[earlier lines are in the download]</div>`}
      ${blank && status.read && html`<div class="black">${status.complete ? "It printed nothing." : "No output yet."}</div>`}
      ${lines.map(draw)}
    </div>
    ${!following && html`<button class="follow" onClick=${() => setFollowing(true)}>To the end ↓</button>`}
  </div>`;
}
