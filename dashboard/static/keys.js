// Keyboard shortcuts. Everything can also be reached with Tab.

import { closeJob } from "./route.js";

const currentRow = () => document.activeElement.closest("tbody tr");

function move(sibling) {
  const row = currentRow() ? currentRow()[sibling] : document.querySelector("tbody tr");
  row?.querySelector("a").focus();
}

const ON_CLUSTER = {
  "/": () => document.getElementById("search").focus(),
  j: () => move("nextElementSibling"),
  k: () => move("previousElementSibling"),
  x: () => currentRow()?.querySelector("input").click(),
};
const ON_JOB = { Escape: closeJob };

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.target.matches("#search, select")) return;
  const shortcut = (document.getElementById("job") ? ON_JOB : ON_CLUSTER)[event.key];
  if (shortcut) {
    event.preventDefault();
    shortcut();
  }
}
