// The vendored libraries, and how figures are written. Preact sets text as text, never as HTML.

import { STATES } from "./states.js"; // the server writes it, from gpuqueue/model/states.py

export const { render } = preact;
export const { useEffect, useLayoutEffect, useRef, useState } = preactHooks;
export const html = htm.bind(preact.h);

export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
export const number = (n) => n.toLocaleString("en-US");
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const gib = (mib) => (mib / 1024).toFixed(1);
export const size = (mib) => (mib == null ? "–" : `${gib(mib)} GiB`);
// Rounded down, so that a job which asks for what it reads here does fit.
export const roomGib = (mib) => (Math.floor(mib / 102.4 + 1e-9) / 10).toFixed(1);
export const countsText = (counts) =>
  STATES.flatMap((state) => (counts[state] ? `${number(counts[state])} ${state}` : [])).join(", ");
export const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;
// A card that is cut into MIG slices takes no job itself, so only its slices are counted.
export const jobGpus = (node) => node.gpus.filter((gpu) => !gpu.sliced);
export const place = ({ places }) =>
  places.map(({ node, devices }) => `${node}:${devices.join(",") || "cpu"}`).join(" ");

// Ids as "1-3,7".
export function ranges(ids) {
  const spans = [];
  for (const id of ids.toSorted((a, b) => a - b)) {
    if (spans.at(-1)?.at(-1) === id - 1) spans.at(-1)[1] = id;
    else spans.push([id]);
  }
  return spans.map((span) => span.join("-")).join(",");
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const two = (n) => String(Math.floor(n)).padStart(2, "0");
  if (whole < 120) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h${two((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d${two((whole % 86400) / 3600)}h`;
}

// With the date only when it is not today's.
export function clock(moment) {
  const date = new Date(moment * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

// The forecast for a waiting job, or "" if there is none.
export const startsAbout = ({ expected_start_at: at }, now) =>
  !at ? "" : at - now < 60 ? "starts within a minute" : `starts in about ${duration(at - now)}, at ${clock(at)}`;

export const ranFor = (job, now) => (job.started_at == null ? "" : duration((job.finished_at ?? now) - job.started_at));

export function holdsSelection(element) {
  const selection = getSelection();
  return Boolean(element) && !selection.isCollapsed && selection.containsNode(element, true);
}

export const State = ({ state }) => html`<span class="state ${state}">${state}</span>`;

// Messages quote commands in backticks.
export const Prose = ({ text }) =>
  text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? html`<code>${part}</code>` : part));
