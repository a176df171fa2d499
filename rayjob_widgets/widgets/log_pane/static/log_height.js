// In a console, the log takes the height that keeps its last line on a laptop's screen with Submit.

import { clamp } from "../../core/static/dom.js";

const FROM_SUBMIT_PX = 636;
const [LEAST_PX, MOST_PX] = [108, 324];
// When the log can shrink no further, the table gives up this much, and keeps a row.
const [MOST_FROM_TABLE_PX, LEAST_TABLE_PX] = [70, 58];
// What the user has opened is meant to be seen, and takes nothing from the log.
const OPENED =
  ".rjw-options, .rjw-question, .rjw-comparison, .rjw-stacks, .rjw-status details[open] pre";

// Returns the height that this has gained.
function squeezeTable(root, lacking) {
  const table = root.querySelector(".rjw-table .rjw-table-scroller");
  if (!table?.offsetHeight) return 0;
  const [before, whole] = [table.offsetHeight, Number.parseFloat(table.style.height)];
  const wanted = clamp(Math.ceil(before - lacking), whole - MOST_FROM_TABLE_PX, whole);
  table.style.maxHeight = wanted < whole ? `${Math.max(wanted, LEAST_TABLE_PX)}px` : "";
  return before - table.offsetHeight;
}

export function fitToConsole(viewport, signal) {
  let [fitted, watched] = ["", null];
  const sizes = new ResizeObserver(() => requestAnimationFrame(fit));

  function fit() {
    const root = viewport.closest(".rjw-console");
    // Once the user has dragged it to a height, that stays.
    if (!root || !viewport.offsetHeight || viewport.style.height !== fitted) return;
    if (watched !== root) {
      watched = root;
      sizes.observe(root);
    }
    const submit = root.querySelector(".rjw-top .rjw-submit");
    if (!submit) return;
    const opened = [...root.querySelectorAll(OPENED)].map((part) => part.offsetHeight);
    const above = viewport.getBoundingClientRect().top - submit.getBoundingClientRect().top;
    const room = FROM_SUBMIT_PX - above + opened.reduce((sum, height) => sum + height, 0);
    const height = clamp(room + squeezeTable(root, LEAST_PX - room), LEAST_PX, MOST_PX);
    viewport.style.height = fitted = `${Math.floor(height)}px`;
  }

  sizes.observe(viewport);
  signal.addEventListener("abort", () => sizes.disconnect());
}
