// The panel of GPUs: the whole lab as a grid, every node in detail, or the one node that the address names.

import { isTrouble, meaningOf, nodeLabel, Sign, signOf, signsAmong, troubleFirst } from "./conditions.js";
import { modelName, Node, PARTS, underTheirCards, withoutFigures } from "./node.js";
import { bestOffer, offerText, RoomUser, whyNoRoom } from "./room.js";
import { narrow, query, useRoute } from "./route.js";
import { html, jobGpus, percent, roomGib, sum, useLayoutEffect, useRef, useState } from "./ui.js";

// A lab with more than this opens as a grid.
const MAX_GPUS_IN_DETAIL = 20;
const MAX_NODES_IN_DETAIL = matchMedia("(max-width: 760px)").matches ? 3 : 8;

function Cell({ gpu, node }) {
  const blank = withoutFigures(gpu, node);
  const sign = signOf(gpu);
  const room = gpu.offers.length ? `room ${offerText(gpu.offers[0])}` : `no room: ${gpu.why_no_room}`;
  const fill = (name) =>
    html`<i class="swatch ${name}" style=${{ height: percent(gpu.split[`${name}_mib`], gpu.total_mib) }}></i>`;
  return html`<span class="cell is-${sign} ${blank ? "blank" : ""}" title="GPU ${gpu.index}, ${modelName(gpu)}: ${blank || room}">
    ${!blank && ["jobs", "untaken", "outside"].map(fill)}
    ${sign && html`<${Sign} name=${sign} />`}
  </span>`;
}

function roomOn(gpus) {
  const best = bestOffer(gpus);
  if (!best) return gpus.some((gpu) => gpu.kept) ? "kept" : whyNoRoom(gpus) || "no room";
  return html`${best.max_time_s && html`<${Sign} name="timed" />`}room <b>${roomGib(best.mib)}</b><span class="unit"> GiB</span>`;
}

function SmallNode({ node, onOpen }) {
  const gpus = underTheirCards(jobGpus(node));
  return html`<a class="small-node ${isTrouble(node) ? "trouble" : ""}" data-node=${node.name}
    href="#${query({ node: node.name })}" onClick=${onOpen}>
    <span class="name">${node.name}</span>
    <span class="node-state is-${node.condition}" title=${node.notes.join("\n")}>${nodeLabel(node) ?? roomOn(gpus)}</span>
    <span class="cells">${gpus.map((gpu) => html`<${Cell} key=${gpu.index} gpu=${gpu} node=${node} />`)}</span>
  </a>`;
}

// In detail, a figure stands for the sign of room.
const Legend = ({ nodes, isGrid }) => html`<ul class="legend" aria-label="Legend">
  ${Object.entries(PARTS).map(([name, label]) => html`<li><i class="swatch ${name}"></i>${label}</li>`)}
  ${signsAmong(nodes.flatMap(jobGpus))
    .filter((name) => isGrid || name !== "room")
    .map((name) => html`<li><span class="cell is-${name}"><${Sign} name=${name} /></span>${meaningOf(name)}</li>`)}
</ul>`;

export function Gpus({ nodes, now, room_for: user, members, chooseUser }) {
  const [chosenGrid, setGrid] = useState(null);
  const { node: name } = useRoute();
  const opened = nodes.find((node) => node.name === name);
  const isLarge = nodes.length > MAX_NODES_IN_DETAIL || sum(nodes, (node) => node.gpus.length) > MAX_GPUS_IN_DETAIL;
  const isGrid = !opened && (chosenGrid ?? isLarge);
  const shown = opened ? [opened] : troubleFirst(nodes);

  // A tap takes its link off the page, so the focus and the view go to what it has opened.
  const [panel, wasTapped] = [useRef(), useRef(false)];
  useLayoutEffect(() => {
    if (!wasTapped.current) return;
    wasTapped.current = false;
    panel.current.focus({ preventScroll: true });
    panel.current.scrollIntoView({ block: "nearest" });
  }, [opened?.name]);
  const onOpen = () => {
    wasTapped.current = true;
  };

  return html`<section ref=${panel} class="panel gpus" aria-label="GPUs" tabindex="-1">
    <header>
      <h2>GPUs</h2>
      <div class="tabs" role="group" aria-label="View">
        ${
          opened
            ? html`<button class="back" onClick=${() => narrow({ node: "" })}>← All nodes</button>`
            : html`<button aria-pressed=${isGrid} onClick=${() => setGrid(true)}>Overview</button>
              <button aria-pressed=${!isGrid} onClick=${() => setGrid(false)}>Details</button>`
        }
      </div>
      <${RoomUser} user=${user} members=${members} choose=${chooseUser} />
    </header>
    ${
      !nodes.length
        ? html`<p class="empty">No worker yet. Start one on each GPU server with <code>gpuqueue worker</code>.</p>`
        : isGrid
          ? html`<div class="small-nodes">
              ${shown.map((node) => html`<${SmallNode} key=${node.name} node=${node} onOpen=${onOpen} />`)}
            </div>`
          : html`<div class="columns" aria-hidden="true"><span>Memory</span><span>Room</span><span>Compute</span></div>
            <div class="nodes">
              ${shown.map((node) => html`<${Node} key=${node.name} node=${node} now=${now} isAlone=${Boolean(opened)} />`)}
            </div>`
    }
    ${nodes.length > 0 && html`<${Legend} nodes=${shown} isGrid=${isGrid} />`}
  </section>`;
}
