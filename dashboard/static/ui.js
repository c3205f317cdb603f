// The vendored libraries, and how figures are written. Preact sets text as text, never as HTML.

export const { render } = preact;
export const { useEffect, useLayoutEffect, useRef, useState } = preactHooks;
export const html = htm.bind(preact.h);

export const ENDED = ["succeeded", "failed", "cancelled"];
export const STATES = ["running", "unknown", "queued", "held", ...ENDED];

export const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
export const number = (n) => n.toLocaleString("en-US");
export const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const gib = (mib) => (mib / 1024).toFixed(1);
export const size = (mib) => (mib == null ? "–" : `${gib(mib)} GiB`);
export const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;
export const place = ({ node, devices }) => (node ? `${node}:${devices.join(",") || "cpu"}` : "");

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

export const ranFor = (job, now) => (job.started_at == null ? "" : duration((job.finished_at ?? now) - job.started_at));

export function holdsSelection(element) {
  const selection = getSelection();
  return Boolean(element) && !selection.isCollapsed && selection.containsNode(element, true);
}

export const State = ({ state }) => html`<span class="state ${state}">${state}</span>`;

// Messages quote commands in backticks.
export const Prose = ({ text }) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? html`<code>${part}</code>` : part));
