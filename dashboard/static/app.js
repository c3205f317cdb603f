// The frame: the top bar, what it says when something is away, and which page shows.

import { ignoreRepeats } from "./actions.js";
import { Batches } from "./batches.js";
import { Gpus } from "./gpus.js";
import { JobPage } from "./job.js";
import { JobList } from "./joblist.js";
import { onKey } from "./keys.js";
import { useFresh } from "./live.js";
import { useRoomUser } from "./room.js";
import { query, useRoute } from "./route.js";
import { SignedIn, session } from "./signin.js";
import { Tiles, Users } from "./summary.js";
import { clock, html, number, Prose, render, useEffect, useLayoutEffect, useRef, useState } from "./ui.js";
import { showUseOverTime, UseOverTime } from "./usage.js";

const THEMES = { auto: "light", light: "dark", dark: "auto" }; // each, and the one after it
const root = document.getElementById("app");

function useTheme() {
  const [theme, setTheme] = useState(localStorage.theme in THEMES ? localStorage.theme : "auto");
  useLayoutEffect(() => {
    localStorage.theme = theme;
    document.documentElement.dataset.theme = theme;
  }, [theme]);
  return [theme, () => setTheme(THEMES[theme])];
}

// The cluster's page stays in place under a job's, and is found as it was left.
function useReturn(job) {
  const left = useRef();
  if (job && !left.current) left.current = { top: scrollY, focus: document.activeElement };
  useLayoutEffect(() => {
    if (!left.current) return;
    (job ? document.getElementById("job") : left.current.focus).focus({ preventScroll: true });
    scrollTo(0, job ? 0 : left.current.top);
    if (!job) left.current = null;
  }, [job]);
}

const outage = (error) => (error.stale ? "Stale" : error.status === 503 ? "Redis is away" : "Not connected");

function App() {
  const { job, attempt, ...filter } = useRoute();
  const [roomUser, chooseUser] = useRoomUser();
  const { data, error } = useFresh(`overview?${query({ user: roomUser })}`);
  const [theme, nextTheme] = useTheme();
  const status = error ? outage(error) : data ? "Live" : "Connecting";
  const counts = data && `${number(data.counts.running)} running, ${number(data.counts.queued)} queued`;
  const title = [error ? status : job ? `Job ${job}` : counts, "gpuqueue"].filter(Boolean).join(" · ");
  useEffect(() => {
    document.title = title;
  }, [title]);
  useReturn(job);
  return html`<header class="top">
      <a class="brand" href="#"><img src="static/icon.svg" alt="" />gpuqueue</a>
      <span class="pulse ${error ? "away" : data ? "live" : ""}">${status}</span>
      <span class="detail acting">acts as <b>${session.user}</b></span>
      ${!job && html`<button class="jump" onClick=${showUseOverTime}>Use over time</button>`}
      <button onClick=${nextTheme}>Theme: ${theme}</button>
    </header>
    <main class=${error ? "stale" : ""}>
      <div class="cluster" hidden=${Boolean(job)}>
        ${data && html`<${Tiles} ...${data} /><${Gpus} ...${data} chooseUser=${chooseUser} /><${Users} ...${data} />`}
        <${Batches} paused=${Boolean(job)} />
        <${JobList} filter=${filter} counts=${data?.counts} paused=${Boolean(job)} />
        <${UseOverTime} paused=${Boolean(job)} />
      </div>
      ${job && html`<${JobPage} key=${job} id=${job} attempt=${Number(attempt)} />`}
    </main>
    <div class="messages">
      <div id="notice" role="status"></div>
      ${
        error &&
        html`<p class="outage" role="alert">
        <${Prose} text=${error.message.split("\n")[0]} />${" "}
        ${data && `This is how things stood at ${clock(data.now)}; running jobs go on.`}
      </p>`
      }
    </div>`;
}

history.scrollRestoration = "manual";
for (const type of ["click", "keydown"]) addEventListener(type, ignoreRepeats, { capture: true });
addEventListener("keydown", onKey);
render(html`<${SignedIn}><${App} /><//>`, root);
