// The lab's use over time: what its GPUs did on each day, and how much of the jobs' time was wasted.

import { Download } from "./download.js";
import { ask, repeat } from "./live.js";
import { colourIn, plainAxis, usePlot } from "./plot.js";
import { html, sum, useEffect, useState } from "./ui.js";

const RENEW_MS = 10000;
const DAY_S = 86400;
const LEAST_TOP_H = 0.005; // below this, every mark of the axis would read 0
const DAY_STEPS_S = [1, 2, 7, 14, 28, 56, 112].map((days) => days * DAY_S);
const PERIODS = {
  "since=7d": "Last 7 days",
  "since=30d": "Last 30 days",
  "month=this": "This month",
  "month=last": "Last month",
  "since=90d": "Last 90 days",
  "since=365d": "Last 365 days",
};
// The parts of a day's bar, from the bottom up: each one's label and colour, by its name in the document.
const PARTS = {
  computing: ["Jobs computing", "jobs"],
  held: ["Held by idle jobs", "untaken"],
  outside: ["Outside the queue", "outside"],
  free: ["Free", "line"],
  unwatched: ["Jobs (no detail)", "muted"],
};

const hours = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 1 ? 3 : value < 100 ? 1 : 0 });
const share = (part, whole) => `${Math.round((100 * part) / whole)}%`;
const dayName = (seconds, more) =>
  new Date(seconds * 1000).toLocaleDateString([], { timeZone: "UTC", month: "short", day: "numeric", ...more });

// uPlot does not stack, so each series holds the top of its part, and the tallest is drawn first.
function options(box) {
  const axis = plainAxis(box);
  const part = ([name, [label, colour]]) => ({
    label,
    class: name,
    width: 0,
    fill: colourIn(box)(colour),
    paths: uPlot.paths.bars({ size: [0.85, 60] }),
    points: { show: false },
    value: (plot, top, series, day) => (day == null ? "–" : `${hours(top - (plot.data[series + 1]?.[day] ?? 0))} h`),
  });
  return {
    scales: {
      x: { time: false, range: (_plot, first, last) => [first - DAY_S / 2, last + DAY_S / 2] },
      y: { range: (_plot, _min, max) => [0, Math.max(max * 1.05, LEAST_TOP_H)] },
    },
    axes: [
      { ...axis, size: 30, space: 60, grid: { show: false }, incrs: DAY_STEPS_S, values: (_, days) => days.map(tick) },
      { ...axis, size: 62, values: (_, ticks) => ticks.map((value) => `${value.toLocaleString("en-US")} h`) },
    ],
    series: [
      { label: "Day (UTC)", value: (_, day) => (day == null ? "–" : dayName(day, { year: "numeric" })) },
      ...Object.entries(PARTS).map(part).toReversed(),
    ],
  };
}

const tick = (day) => dayName(day);

function Bars({ days, label }) {
  const names = Object.keys(PARTS);
  const tops = names.map((_, top) => days.map((day) => sum(names.slice(0, top + 1), (name) => day[name])));
  const box = usePlot(options, [days.map((day) => day.start), ...tops.toReversed()]);
  const detail = days.some((day) => day.unwatched) ? "" : "all-watched";
  return html`<div class="chart ${detail}" ref=${box} role="img" aria-label="GPU-hours on each day. ${label}"></div>`;
}

function summary(total) {
  return [
    total.online_gpu_hours &&
      `GPUs were in use for ${share(total.in_use_gpu_hours, total.online_gpu_hours)} of their time online.`,
    `Jobs had ${hours(total.gpu_hours)} GPU-hours, counting each in full on a shared GPU.`,
    `Of those, ${hours(total.failed_gpu_hours)} went to failed attempts and ${hours(total.idle_gpu_hours)} were idle.`,
  ]
    .filter(Boolean)
    .join(" ");
}

// The sums move slowly, so they are read less often than the rest of the page.
function useUsage(period, paused) {
  const [usage, setUsage] = useState(null);
  useEffect(() => {
    if (paused) return undefined;
    let readAt = 0;
    return repeat(async (signal) => {
      if (Date.now() - readAt < RENEW_MS) return false;
      try {
        setUsage(await (await ask(`usage?${period}`, { signal })).json());
        readAt = Date.now();
      } catch {} // the frame reports an outage, and this is tried again
      return false;
    });
  }, [period, paused]);
  return usage;
}

export const showUseOverTime = () => document.getElementById("over-time").scrollIntoView();

export function UseOverTime({ paused }) {
  const [period, setPeriod] = useState("since=30d");
  const usage = useUsage(period, paused);
  const hasUse = usage && (usage.total.gpu_hours || usage.total.online_gpu_hours);
  return html`<section id="over-time" class="panel over-time" aria-label="Use over time">
    <header>
      <h2>Use over time</h2>
      <span class="detail">GPU-hours on each day (UTC)</span>
      ${Boolean(hasUse) && html`<${Download} path="usage.csv" query=${period}>CSV by user<//>`}
      <select aria-label="Period" value=${period} onChange=${({ target }) => setPeriod(target.value)}>
        ${Object.entries(PERIODS).map(([query, label]) => html`<option value=${query}>${label}</option>`)}
      </select>
    </header>
    ${
      hasUse
        ? html`<${Bars} days=${usage.days} label=${summary(usage.total)} /><p class="detail">${summary(usage.total)}</p>`
        : usage && html`<p class="empty">No GPU time in this period.</p>`
    }
  </section>`;
}
