// A job's memory against its reservation, over time.

import { colourIn, plainAxis, usePlot } from "./plot.js";
import { duration, html, size } from "./ui.js";

const TIME_STEPS_S = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800];

function options(box) {
  const colour = colourIn(box);
  const axis = plainAxis(box);
  const series = {
    width: 2,
    paths: uPlot.paths.stepped({ align: 1 }),
    points: { show: (plot) => plot.data[0].length === 1 }, // one sample makes no line
    value: (_, gib) => size(gib && gib * 1024),
  };
  return {
    scales: {
      x: { time: false, range: (_plot, _min, max) => [0, Math.max(1, max)] },
      y: { range: (_plot, _min, max) => [0, max * 1.15 || 1] },
    },
    axes: [
      { ...axis, size: 30, space: 70, incrs: TIME_STEPS_S, values: (_, ticks) => ticks.map(tick) },
      { ...axis, size: 62, values: (_, ticks) => ticks.map((v) => `${v} GiB`) },
    ],
    series: [
      { label: "After", value: (_, seconds) => (seconds == null ? "–" : duration(seconds)) },
      { ...series, label: "Used", class: "used", stroke: colour("jobs"), fill: colour("jobs-wash") },
      { ...series, label: "Reserved", class: "reserved", stroke: colour("muted"), dash: [6, 5] },
    ],
  };
}

const tick = (seconds) => duration(seconds) + (seconds > 120 && seconds % 60 ? `${seconds % 60}s` : "");

// `samples` are [seconds, used MiB, reserved MiB].
export function MemoryChart({ samples }) {
  const columns = [0, 1, 2].map((column) => samples.map((sample) => sample[column] / (column ? 1024 : 1)));
  const box = usePlot(options, columns);
  const peak = Math.max(...samples.map(([, used]) => used));
  return html`<div class="chart" ref=${box} role="img" aria-label="Memory over time; at most ${size(peak)} was used"></div>`;
}
