// How each condition of a node or a GPU is named and drawn. Each has its own sign, so none depends on colour.

import { html, jobGpus, plural } from "./ui.js";

// Each sign's meaning, and its strokes on a square of 12.
const SIGNS = {
  room: ["Room", "M6 5.2a.8.8 0 1 0 .01 0"],
  timed: ["Room for a limited time", "M6 1.5a4.5 4.5 0 1 0 .01 0M6 3.8V6l1.5 1"],
  busy: ["Compute full", "M7 1.3 3 6.6h2.7L5 10.7l4-5.3H6.3z"],
  kept: ["Kept for a job", "M2.8 5.7h6.4v4.6H2.8zM4.1 5.5V3.6a1.9 1.9 0 0 1 3.8 0v1.9"],
  drained: ["Drained", "M4.2 2.8v6.4M7.8 2.8v6.4"],
  broken: ["Broken", "M3 3l6 6M9 3 3 9"],
  silent: ["No answer", "M3.9 4.1a2.1 2.1 0 1 1 3.2 1.8C6.4 6.3 6 6.6 6 7.4M6 10v.01"],
};
const TROUBLE = ["offline", "broken", "late", "degraded"]; // of a node, worst first

export const isTrouble = (node) => TROUBLE.includes(node.condition);
export const troubleFirst = (nodes) =>
  [
    ...TROUBLE.map((worst) => nodes.filter((node) => node.condition === worst)),
    nodes.filter((n) => !isTrouble(n)),
  ].flat();

// What to call a node that is not simply up.
export function nodeLabel(node) {
  const broken = jobGpus(node).filter((gpu) => gpu.condition === "broken").length;
  const labels = {
    offline: "offline",
    broken: "broken",
    late: "no heartbeat",
    degraded: `${plural(broken, "GPU")} broken`,
    off: "drained, off",
    drained: "drained",
  };
  return labels[node.condition];
}

// The name of a GPU's sign, if it has one.
export function signOf(gpu) {
  if (gpu.condition !== "normal") return gpu.condition;
  return gpu.offers.length ? (gpu.offers[0].max_time_s ? "timed" : "room") : null;
}

export const meaningOf = (sign) => SIGNS[sign][0];

// The first path is a halo, which sets the sign off from any fill behind it.
export const Sign = ({ name }) => html`<svg class="sign is-${name}" viewBox="0 0 12 12" aria-hidden="true">
  <path d=${SIGNS[name][1]} /><path d=${SIGNS[name][1]} />
</svg>`;

// The signs that these GPUs show.
export function signsAmong(gpus) {
  const shown = new Set(gpus.map(signOf));
  return Object.keys(SIGNS).filter((name) => shown.has(name));
}
