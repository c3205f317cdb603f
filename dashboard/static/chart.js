// A job's memory against its reservation, over time.

import { duration, html, size, useEffect, useRef } from "./ui.js";

const HEIGHT_PX = 230;
const TIME_STEPS_S = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800];

function options(box) {
  // A canvas cannot use the style sheet's colours, so they are looked up each time that it is drawn.
  const colour = (name) => () => {
    box.style.color = `var(--${name})`;
    const found = getComputedStyle(box).color;
    box.style.color = "";
    return found;
  };
  const font = `12px ${getComputedStyle(box).fontFamily}`;
  const axis = { font, stroke: colour("muted"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
  const series = {
    width: 2,
    paths: uPlot.paths.stepped({ align: 1 }),
    points: { show: (plot) => plot.data[0].length === 1 }, // one sample makes no line
    value: (_, gib) => size(gib && gib * 1024),
  };
  return {
    width: box.clientWidth,
    height: HEIGHT_PX,
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    legend: { markers: { show: false } },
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
  const box = useRef();
  const plot = useRef();
  useEffect(() => {
    plot.current = new uPlot(options(box.current), [[], [], []], box.current);
    const watcher = new ResizeObserver(([{ contentRect }]) =>
      plot.current.setSize({ width: contentRect.width, height: HEIGHT_PX }),
    );
    watcher.observe(box.current);
    return () => {
      watcher.disconnect();
      plot.current.destroy();
    };
  }, []);
  useEffect(() => {
    plot.current.setData([0, 1, 2].map((column) => samples.map((sample) => sample[column] / (column ? 1024 : 1))));
    if (plot.current.cursor.idx == null) setTimeout(() => plot.current.setLegend({ idx: samples.length - 1 }));
  });
  const peak = Math.max(...samples.map(([, used]) => used));
  return html`<div class="chart" ref=${box} role="img" aria-label="Memory over time; at most ${size(peak)} was used"></div>`;
}
