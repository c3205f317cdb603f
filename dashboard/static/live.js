// Reading from the dashboard, again and again.

import { authorization } from "./signin.js";
import { useEffect, useState } from "./ui.js";

const REFRESH_MS = 1500;
const REST_FACTOR = 5; // a slow read, such as a search of 100,000 jobs, is repeated less often
const LONGEST_REST_MS = 15000;
const STALE_MS = 4000;
const TIMEOUT_MS = 60000;
const GONE = "The dashboard does not answer. Is `gpuqueue dashboard` still running?";
const FROZEN = "The dashboard or Redis has stopped answering.";
const SIGNED_OUT = "The dashboard has a new token, or this sign-in is too old. Reload this page to give the token.";

// The server writes the times inside its sentences in this zone.
const timeZone = () => `${Intl.DateTimeFormat().resolvedOptions().timeZone} ${-new Date().getTimezoneOffset()}`;

// Failures carry `status` (0 if nothing answered) and the fields of the reply.
export async function ask(path, options = {}) {
  const signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), options.signal].filter(Boolean));
  const headers = { ...options.headers, ...authorization(), "Time-Zone": timeZone() };
  const reply = await fetch(`internal/${path}`, { ...options, headers, signal }).catch(() => null);
  if (reply?.ok) return reply;
  const fields = (await reply?.json().catch(() => null)) ?? {};
  const message = reply?.status === 401 ? SIGNED_OUT : (fields.error ?? GONE);
  throw Object.assign(new Error(message[0].toUpperCase() + message.slice(1)), fields, { status: reply?.status ?? 0 });
}

// As against an outage, which the frame reports and which leaves the last figures standing.
export const isRefusal = (error) => Boolean(error) && ![0, 401, 502, 503, 504].includes(error.status);

export const refreshNow = () => dispatchEvent(new Event("refresh"));
document.addEventListener("visibilitychange", refreshNow);

// Calls `step` until it returns true, never two at once, and not in a hidden tab. Returns the way to stop.
export function repeat(step, longestRestMs = LONGEST_REST_MS) {
  const stopped = new AbortController();
  let wake = () => {};
  let due = false;
  const refresh = () => {
    due = true;
    wake();
  };
  addEventListener("refresh", refresh, { signal: stopped.signal });
  (async () => {
    for (let first = true; !stopped.signal.aborted; first = false) {
      const began = performance.now();
      due = false;
      if ((first || !document.hidden) && (await step(stopped.signal))) return;
      const rest = Math.min(longestRestMs, Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - began)));
      if (!due) {
        await new Promise((resolve) => {
          wake = resolve;
          setTimeout(resolve, rest);
        });
      }
    }
  })();
  return () => stopped.abort();
}

// The last document stays through an error, and while that of a new path loads. `path` null pauses.
export function useLive(path, longestRestMs) {
  const [live, setLive] = useState({});
  useEffect(() => {
    if (path === null) return undefined;
    return repeat(async (signal) => {
      const found = await ask(path, { signal })
        .then(async (reply) => ({ data: await reply.json(), error: null }))
        .catch((error) => ({ error }));
      if (!signal.aborted) setLive((last) => ({ ...last, ...found, path }));
    }, longestRestMs);
  }, [path]);
  return live;
}

// As `useLive`, but with an error as soon as the document is old. A server that is frozen gives none by itself.
export function useFresh(path) {
  const live = useLive(path, REFRESH_MS);
  const [old, setOld] = useState(null);
  useEffect(() => {
    const timer = setTimeout(() => setOld({ data: live.data }), STALE_MS);
    return () => clearTimeout(timer);
  }, [live.data]);
  const isOld = old && old.data === live.data;
  return { ...live, error: live.error ?? (isOld ? { message: FROZEN, stale: true } : null) };
}
