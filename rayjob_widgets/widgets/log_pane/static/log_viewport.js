// Draws the rows in view and a margin around them. The margin scrolls natively, and is
// moved along as the user nears its edge.

import { clamp, element } from "../../core/static/dom.js";
import { Scrollbar } from "./log_scrollbar.js";
import { TextSelection } from "./log_selection.js";

const ROW_PX = 18;
const MARGIN_ROWS = 60;
const MOST_SELECTED_ROWS = 5000;

export class Viewport {
  // The position of the row to point out, or null.
  current = null;
  #rows;
  #marksOf;
  #onDraw;
  #nodes = new Map();
  #start = 0;
  #end = 0;
  #total = 0;
  #epoch = 0;
  #isAtEnd = true;
  #isPointerDown = false;
  #wasHidden = false;
  #scrollTop = 0;
  #height = 0;
  #jump = null;
  #frame = 0;

  constructor(rows, { marksOf, onDraw, onLineNumber, signal }) {
    this.#rows = rows;
    this.#marksOf = marksOf;
    this.#onDraw = onDraw;
    this.scroller = element("div", {
      class: "rjw-rows",
      role: "log",
      "aria-label": "Job output",
      "aria-live": "off",
      tabindex: "0",
      onscroll: () => this.redraw(),
      onkeydown: (event) => this.#onKey(event),
      onpointerdown: (event) => (this.#isPointerDown = event.button === 0),
      onmousedown: (event) => {
        this.selection.onMouseDown(event);
        this.redraw();
      },
      onclick: ({ target }) => {
        if (target.dataset.line && !this.selection.range) onLineNumber(Number(target.dataset.line));
      },
    });
    this.selection = new TextSelection(this.scroller);
    this.scrollbar = new Scrollbar((fraction) => {
      if (fraction === 1) this.followEnd();
      else this.scrollTo(Math.round(fraction * (this.#total - this.#rowsInView())));
    });
    this.node = element("div", { class: "rjw-viewport" }, this.scroller, this.scrollbar.node);
    const release = () => {
      if (this.#isPointerDown) this.redraw();
      this.#isPointerDown = false;
    };
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, { signal });
    // This fires at each key that is typed anywhere in the notebook.
    const onSelection = () => this.selection.read() && this.redraw();
    document.addEventListener("selectionchange", onSelection, { signal });
    const resizes = new ResizeObserver(() => this.redraw());
    resizes.observe(this.scroller);
    signal.addEventListener("abort", () => resizes.disconnect());
  }

  // Selecting text holds the view still.
  get isFollowing() {
    return this.#isAtEnd && !this.#isPointerDown && !this.selection.range;
  }

  get top() {
    return this.#anchor().position;
  }

  // Makes a change to the rows' heights without losing the place.
  keepingPlace(change) {
    if (this.#isAtEnd) this.#jump = { toEnd: true };
    else this.scrollTo(this.top);
    change();
    this.redraw();
  }

  followEnd() {
    this.selection.clear();
    this.#jump = { toEnd: true };
    this.redraw();
  }

  scrollTo(position) {
    this.#jump = { position: Math.max(position, 0), offset: 0 };
    this.redraw();
  }

  pointOut(position) {
    this.current = position;
    this.scrollTo(position - 3);
    this.#jump.revealsMark = true;
  }

  redraw() {
    if (this.#frame) return;
    this.#frame = requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw() {
    const { scroller } = this;
    this.#wasHidden ||= !scroller.clientHeight;
    if (!scroller.clientHeight) return;
    const jump = this.#jump;
    this.#jump = null;
    this.#noteUserScroll();
    this.selection.read();
    const { epoch, total } = this.#rows.state;
    if (epoch !== this.#epoch) this.#startEpoch(epoch, jump);
    if (jump) this.#isAtEnd = Boolean(jump.toEnd);
    const isFollowing = this.isFollowing;
    const anchor = jump && !jump.toEnd ? jump : this.#anchor();
    const inView = this.#rowsInView();
    const top = clamp(isFollowing ? total : anchor.position, 0, Math.max(total - inView, 0));

    this.#total = total;
    this.#placeRows(...this.#rangeAround(top, inView));
    this.selection.show(this.#nodes, this.#start, this.#end);
    const node = this.#nodes.get(Math.min(anchor.position, total - 1));
    const wanted = isFollowing ? scroller.scrollHeight : (node?.offsetTop ?? 0) + anchor.offset;
    // Setting it needlessly would cut a smooth scroll short.
    if (Math.abs(wanted - scroller.scrollTop) >= 1) scroller.scrollTop = wanted;
    if (jump?.revealsMark) this.#revealMark(jump);
    this.#scrollTop = scroller.scrollTop;

    const isWhole = this.#start === 0 && this.#end === total;
    const hasRoom = scroller.scrollHeight <= scroller.clientHeight;
    const share = isWhole ? scroller.clientHeight / scroller.scrollHeight : inView / total;
    this.scrollbar.show(isFollowing ? 1 : top / Math.max(total - inView, 1), share);
    // At the log's own ends, the wheel goes on to scroll the notebook.
    const isAtEdge = hasRoom || isFollowing || (top === 0 && !scroller.scrollTop);
    scroller.style.overscrollBehaviorY = isAtEdge ? "auto" : "contain";
    scroller.style.setProperty("--rjw-digits", String(this.#rows.at(total - 1)?.line ?? 0).length);
    this.#onDraw();
  }

  #noteUserScroll() {
    // A cell that was hidden comes back with its offset reset, and that is no scroll.
    if (this.#wasHidden) this.scroller.scrollTop = this.#scrollTop;
    const { scrollTop, scrollHeight, clientHeight } = this.scroller;
    // Nor is what a change of height does to it.
    const isResized = clientHeight !== this.#height;
    this.#height = clientHeight;
    if (Math.abs(scrollTop - this.#scrollTop) >= 1 && !this.#wasHidden && !isResized) {
      this.#isAtEnd = scrollHeight - scrollTop - clientHeight < 2 && this.#end >= this.#total;
    }
    this.#wasHidden = false;
  }

  #startEpoch(epoch, jump) {
    this.#epoch = epoch;
    this.selection.reset();
    this.#isAtEnd = true;
    if (!jump) this.current = null;
    this.#placeRows(0, 0);
  }

  #rowsInView() {
    return Math.ceil(this.scroller.clientHeight / ROW_PX);
  }

  // The first row in view, and how far it has scrolled out of it.
  #anchor() {
    const { scrollTop } = this.scroller;
    for (let position = this.#start; position < this.#end; position++) {
      const { offsetTop, offsetHeight } = this.#nodes.get(position);
      if (offsetTop + offsetHeight > scrollTop) return { position, offset: scrollTop - offsetTop };
    }
    return { position: this.#start, offset: 0 };
  }

  #rangeAround(top, inView) {
    const total = this.#total;
    const covers = (margin) =>
      this.#start <= Math.max(top - margin, 0) &&
      this.#end >= Math.min(top + inView + margin, total) &&
      this.#end <= total;
    const isSmall = this.#end - this.#start <= inView + 2 * MARGIN_ROWS;
    let [start, end] =
      covers(MARGIN_ROWS / 2) && isSmall
        ? [this.#start, this.#end]
        : [Math.max(top - MARGIN_ROWS, 0), Math.min(top + inView + MARGIN_ROWS, total)];
    // Removing a selected row would end a drag.
    const dragged = this.#isPointerDown && this.selection.range;
    const [first, last] = dragged ? dragged.map((place) => place.position) : [start, end - 1];
    if (Math.max(end, last) - Math.min(start, first) < MOST_SELECTED_ROWS) {
      [start, end] = [Math.min(start, first), Math.min(Math.max(end, last + 1), total)];
    }
    return [start, end];
  }

  #placeRows(start, end) {
    for (const [position, node] of this.#nodes) {
      if (position >= start && position < end) continue;
      node.remove();
      this.#nodes.delete(position);
    }
    let next = null;
    for (let position = end - 1; position >= start; position--) {
      if (!this.#nodes.has(position)) {
        const node = Object.assign(element("div", { class: "rjw-line" }), { position });
        this.#nodes.set(position, this.scroller.insertBefore(node, next));
      }
      next = this.#nodes.get(position);
      this.#fill(next, this.#rows.at(position));
    }
    [this.#start, this.#end] = [start, end];
    this.#rows.want(start, end);
  }

  #fill(node, row) {
    node.classList.toggle("rjw-current", node.position === this.current);
    if (!row && node.drawn) return; // Keep what it showed until the row is here again.
    node.classList.toggle("rjw-missing", !row);
    const marks = row ? this.#marksOf(row.text) : [];
    const drawn = JSON.stringify([row?.line, row?.spans, marks]);
    if (!row || drawn === node.drawn) return;
    node.drawn = drawn;
    node.replaceChildren(
      element("span", { class: "rjw-number", "data-line": row.line ?? "", "aria-hidden": "true" }),
      element("span", { class: "rjw-content" }, ...styledPieces(row.spans, marks)),
    );
  }

  #revealMark(jump) {
    const row = this.#nodes.get(this.current);
    const mark = row?.querySelector("mark");
    const { scroller } = this;
    if (mark) scroller.scrollLeft = Math.max(mark.offsetLeft - scroller.clientWidth * 0.7, 0);
    // Its text may still be on its way from the kernel.
    else if (row && !row.drawn) this.#jump = jump;
  }

  #onKey(event) {
    if (event.key === "Home") this.scrollTo(0);
    else if (event.key === "End") this.followEnd();
    else return;
    event.preventDefault();
  }
}

// Cuts a row's spans at the edges of its marks, which are [start, end] pairs in order.
function styledPieces(spans, marks) {
  const pieces = [];
  let offset = 0;
  for (const [text, css] of spans) {
    const edges = marks.flat().map((edge) => clamp(edge - offset, 0, text.length));
    [0, ...edges].forEach((start, index) => {
      const piece = text.slice(start, edges[index]);
      if (!piece) return;
      const node = element(index % 2 ? "mark" : "span", {}, piece);
      node.style.cssText = css;
      pieces.push(node);
    });
    offset += text.length;
  }
  return pieces;
}
