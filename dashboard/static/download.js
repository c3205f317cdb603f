// A link to a download. It cannot send the sign-in, so it holds a ticket for that one file, which is renewed in time.

import { ask, repeat } from "./live.js";
import { html, useEffect, useState } from "./ui.js";

const RENEW_MS = 60000;

export function Download({ path, query, children }) {
  const [ticket, setTicket] = useState(null);
  useEffect(() => {
    let renewedAt = 0;
    return repeat(async (signal) => {
      if (Date.now() - renewedAt < RENEW_MS) return false;
      try {
        setTicket((await (await ask(`ticket?path=${encodeURIComponent(path)}`, { signal })).json()).ticket);
        renewedAt = Date.now();
      } catch {} // the frame reports an outage, and this is tried again
      return false;
    });
  }, [path]);
  return ticket && html`<a href="internal/${path}?${query}&ticket=${ticket}" download>${children}</a>`;
}
