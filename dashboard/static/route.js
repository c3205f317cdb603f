// The address holds the open job and the filter, so that every view has a link: #job=7&attempt=1, #state=failed&user=alice.

import { useEffect, useState } from "./ui.js";

const read = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value)).toString();
export const jobLink = (job, attempt) => `#${query({ ...read(), job, attempt })}`;

export function useRoute() {
  const [route, setRoute] = useState(read);
  useEffect(() => {
    const follow = () => setRoute(read());
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

// Unlike setting location.hash, this never scrolls.
function go(fields, method = "pushState") {
  history[method](null, "", `#${query(fields)}`);
  dispatchEvent(new Event("hashchange"));
}

export const narrow = (changes) => go({ ...read(), ...changes }, "replaceState");
export const closeJob = () => go({ ...read(), job: "", attempt: "" });

// A new filter, and the list brought into view once the page has been drawn with it.
export function showJobs(filter) {
  go(filter);
  requestAnimationFrame(() => {
    const list = document.getElementById("jobs");
    list.focus({ preventScroll: true });
    list.scrollIntoView();
  });
}
