// A scrollbar for the whole log. A native one would need an element as tall as all the
// rows, and browsers cap that at about a million.

import { clamp, element } from "../../core/static/dom.js";

const LEAST_THUMB_PX = 24;

export class Scrollbar {
  #thumb = element("div", { class: "rjw-thumb" });
  #grip = null;
  // The keyboard scrolls the log itself, so this is for pointers only.
  node = element("div", { class: "rjw-scrollbar", "aria-hidden": "true" }, this.#thumb);

  constructor(onDrag) {
    const drag = ({ clientY }) => {
      if (this.#grip === null) return;
      const track = this.node.getBoundingClientRect();
      const room = track.height - this.#thumb.offsetHeight;
      onDrag(clamp((clientY - track.top - this.#grip) / room, 0, 1));
    };
    this.node.addEventListener("pointerdown", (event) => {
      const thumb = this.#thumb.getBoundingClientRect();
      this.#grip = event.target === this.#thumb ? event.clientY - thumb.top : thumb.height / 2;
      this.node.setPointerCapture(event.pointerId);
      event.preventDefault();
      drag(event);
    });
    this.node.addEventListener("pointermove", drag);
    this.node.addEventListener("lostpointercapture", () => (this.#grip = null));
  }

  // `share` of the log is in view, `fraction` of the way down.
  show(fraction, share) {
    this.node.style.visibility = share < 1 ? "" : "hidden";
    const height = `max(${LEAST_THUMB_PX}px, ${100 * share}%)`;
    this.#thumb.style.height = height;
    this.#thumb.style.top = `calc((100% - ${height}) * ${clamp(fraction, 0, 1)})`;
  }
}
