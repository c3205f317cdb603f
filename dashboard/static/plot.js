// What the plots share: uPlot in a box whose width it follows, in the page's colours.

import { useEffect, useRef } from "./ui.js";

const HEIGHT_PX = 230;

// A canvas cannot use the style sheet's colours, so they are looked up each time that it is drawn.
export const colourIn = (box) => (name) => () => {
  box.style.color = `var(--${name})`;
  const found = getComputedStyle(box).color;
  box.style.color = "";
  return found;
};

export function plainAxis(box) {
  const colour = colourIn(box);
  const font = `12px ${getComputedStyle(box).fontFamily}`;
  return { font, stroke: colour("muted"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
}

// Returns the ref for the box. `options(box)` gives uPlot's options, and `columns` is its data. Until the pointer is
// on the plot, its legend shows the last point.
export function usePlot(options, columns) {
  const box = useRef();
  const plot = useRef();
  useEffect(() => {
    const shared = {
      width: box.current.clientWidth,
      height: HEIGHT_PX,
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      legend: { markers: { show: false } },
    };
    plot.current = new uPlot({ ...shared, ...options(box.current) }, columns, box.current);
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
    plot.current.setData(columns);
    if (plot.current.cursor.idx == null) setTimeout(() => plot.current.setLegend({ idx: columns[0].length - 1 }));
  });
  return box;
}
