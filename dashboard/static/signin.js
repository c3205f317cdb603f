// Signing in. What the token is swapped for is kept in localStorage, which no other port of this host can read.

import { html, useEffect, useState } from "./ui.js";

const STORED = `sign-in ${location.pathname}`; // a proxy may serve several dashboards under one origin
const RETRY_MS = 1500;

export const session = { user: "" }; // whom the dashboard acts as

export const authorization = (secret = localStorage[STORED]) => ({ Authorization: `Bearer ${secret ?? ""}` });

// Returns whether the dashboard takes this token or sign-in. It waits for as long as nothing answers.
async function signIn(secret) {
  if (!/^[!-~]+$/.test(secret ?? "")) return false;
  for (;;) {
    const reply = await fetch("internal/sign-in", { headers: authorization(secret) }).catch(() => null);
    if (reply?.status === 401) return false;
    if (reply?.ok) {
      ({ sign_in: localStorage[STORED], user: session.user } = await reply.json());
      return true;
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

// The token of a link is taken out of the address, so that it is not copied along with the link to a job.
function takeLinkedToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token !== null) history.replaceState(null, "", location.pathname + location.hash);
  return token;
}

async function firstState() {
  const linked = takeLinkedToken();
  // A space in a link's token was a `+`, or else was pasted along with it.
  if (await signInWithAny([linked?.replaceAll(" ", "+"), linked?.trim(), localStorage[STORED]])) return "in";
  return linked === null ? "out" : "wrong";
}

// What a pasted text may mean: the token itself, or the one in a link, which may come with the words printed around it.
function tokensIn(text) {
  const linked = /[?&]token=([^&#\s]+)/.exec(text)?.[1];
  if (!linked) return [text.trim()];
  const decoded = (token) => new URLSearchParams(`token=${token.replaceAll("+", "%2B")}`).get("token");
  return [decoded(linked), decoded(linked.replace(/[>)"'`.,]+$/, "")), text.trim()];
}

async function signInWithAny(secrets) {
  for (const secret of new Set(secrets)) {
    if (await signIn(secret)) return true;
  }
  return false;
}

// Shows its children once the user is signed in, and until then asks for the token.
export function SignedIn({ children }) {
  const [state, setState] = useState(null);
  useEffect(() => void firstState().then(setState), []);
  if (state === "in") return children;
  const submit = async (event) => {
    event.preventDefault();
    setState((await signInWithAny(tokensIn(event.target.elements.token.value))) ? "in" : "wrong");
  };
  return (
    state &&
    html`<form class="panel sign-in" onSubmit=${submit}>
      <h1 class="brand"><img src="static/icon.svg" alt="" />gpuqueue</h1>
      <p>Open the link that <code>gpuqueue dashboard</code> printed, or paste that link or its token here.</p>
      <input type="password" name="token" aria-label="Token" placeholder="Link or token" required ref=${(box) => box?.focus()} />
      ${state === "wrong" && html`<p class="bad" role="alert">That is not this dashboard's token.</p>`}
      <button class="primary">Sign in</button>
    </form>`
  );
}
