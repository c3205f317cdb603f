// One attempt's output, followed by offset.

import { ask, repeat } from "./live.js";
import { Terminal } from "./terminal.js";
import { holdsSelection, html, number, Prose, useEffect, useLayoutEffect, useRef, useState } from "./ui.js";

const NEAR_END_PX = 24;
const drawn = new WeakMap(); // Preact skips a node that it is given again

function draw(line) {
  if (!drawn.has(line)) {
    const spans = line.spans.map(([text, classes]) => (classes ? html`<span class=${classes}>${text}</span>` : text));
    drawn.set(line, html`<div key=${line.key}>${spans}</div>`);
  }
  return drawn.get(line);
}

export function Log({ id, attempt }) {
  const [terminal] = useState(() => new Terminal());
  const [status, setStatus] = useState({ note: "" });
  const [following, setFollowing] = useState(true);
  const box = useRef();

  useEffect(() => {
    let offset = 0;
    return repeat(async (signal) => {
      if (holdsSelection(box.current)) return false; // new output could push out or overwrite what is being copied
      try {
        const reply = await ask(`jobs/${id}/log?attempt=${attempt}&offset=${offset}`, { signal });
        const bytes = await reply.arrayBuffer();
        const [start, next, complete] = ["Start", "Next", "Complete"].map((name) => Number(reply.headers.get(`Log-${name}`)));
        if (start > offset) terminal.skip(`${number(start - offset)} bytes are not shown; the download has them`);
        terminal.write(bytes);
        offset = next;
        setStatus({ read: true, complete, note: decodeURIComponent(reply.headers.get("Log-Note")) });
        return complete;
      } catch (error) {
        setStatus({ note: error.message });
        return false;
      }
    });
  }, []);

  useLayoutEffect(() => {
    if (following) box.current.scrollTop = box.current.scrollHeight;
  }, [status, following]);

  const scrolled = ({ target }) => setFollowing(target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_END_PX);
  const blank = terminal.lines.length === 1 && !terminal.lines[0].length;
  const lines = terminal.lines.at(-1).length ? terminal.lines : terminal.lines.slice(0, -1);
  return html`<div class="log-frame">
    ${status.note && html`<p class="note"><${Prose} text=${status.note} /></p>`}
    <div class="log" ref=${box} tabindex="0" role="region" aria-label="Output" onScroll=${scrolled}>
      ${terminal.dropped && html`<div class="black">[earlier lines are in the download]</div>`}
      ${blank && status.read && html`<div class="black">${status.complete ? "It printed nothing." : "No output yet."}</div>`}
      ${lines.map(draw)}
    </div>
    ${!following && html`<button class="follow" onClick=${() => setFollowing(true)}>To the end ↓</button>`}
  </div>`;
}
