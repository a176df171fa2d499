// The selected text, as places in the log. The page's own selection can span only the rows that
// are drawn, so it is drawn from this one.

export class TextSelection {
  #scroller;
  // Each end is {position, offset}, or null.
  #anchor = null;
  #focus = null;
  // Where Shift+click extends from, once nothing is selected.
  #lastClick = null;
  // The page's ends as we last saw or set them.
  #seen = [];

  constructor(scroller) {
    this.#scroller = scroller;
  }

  // The first and the last end, or null if nothing is selected.
  get range() {
    const [anchor, focus] = [this.#anchor, this.#focus];
    const order = anchor && (anchor.position - focus.position || anchor.offset - focus.offset);
    if (!order) return null;
    return order < 0 ? [anchor, focus] : [focus, anchor];
  }

  clear() {
    if (this.#anchor) getSelection().removeAllRanges();
    this.#anchor = this.#focus = null;
  }

  // For when positions have changed their meaning.
  reset() {
    this.clear();
    this.#lastClick = null;
  }

  onMouseDown(event) {
    const caret = document.caretPositionFromPoint?.(event.clientX, event.clientY);
    const place = caret && this.#placeOf(caret.offsetNode, caret.offset);
    if (!event.shiftKey) {
      this.#lastClick = place;
      return;
    }
    event.stopPropagation(); // Or JupyterLab would select cells.
    const anchor = this.#anchor ?? this.#lastClick;
    if (!place || !anchor) return;
    event.preventDefault();
    this.#scroller.focus({ preventScroll: true });
    [this.#anchor, this.#focus] = [anchor, place];
    this.#seen = this.#endsOnPage();
  }

  // Takes up what the user has done since the last call, and returns whether there was anything.
  read() {
    const [anchor, focus] = this.#endsOnPage();
    const [hasAnchor, hasFocus] = [anchor, focus].map((end, at) => isSame(end, this.#seen[at]));
    if (hasAnchor && hasFocus) return false;
    if (!anchor || !focus) this.#anchor = this.#focus = null;
    else if (!hasAnchor || !this.#anchor) [this.#anchor, this.#focus] = [anchor, focus];
    else if (!hasFocus) this.#focus = focus;
    this.#seen = [anchor, focus];
    return true;
  }

  // Puts it back on the page after the rows from `start` to `end` have been drawn.
  show(nodes, start, end) {
    if (!this.#anchor || start >= end) return;
    const wanted = [this.#anchor, this.#focus].map((place) => {
      if (place.position < start) return { position: start, offset: 0 };
      const position = Math.min(place.position, end - 1);
      const { length } = nodes.get(position).textContent;
      return { position, offset: place.position < end ? Math.min(place.offset, length) : length };
    });
    const onPage = this.#endsOnPage();
    const isInside = this.#scroller.contains(getSelection().focusNode);
    if (!isInside || !wanted.every((place, at) => isSame(place, onPage[at]))) {
      const [anchor, focus] = wanted.map(({ position, offset }) =>
        pointIn(nodes.get(position), offset),
      );
      getSelection().setBaseAndExtent(anchor.node, anchor.offset, focus.node, focus.offset);
    }
    this.#seen = this.#endsOnPage();
  }

  #endsOnPage() {
    const { anchorNode, anchorOffset, focusNode, focusOffset } = getSelection();
    const anchor = this.#placeOf(anchorNode, anchorOffset);
    return [
      anchor,
      anchor && (this.#placeOf(focusNode, focusOffset) ?? this.#edgeToward(focusNode)),
    ];
  }

  // A drag that has left the log ends at the last row in view on that side.
  #edgeToward(node) {
    const { children, scrollTop, clientHeight } = this.#scroller;
    const isBelow = this.#scroller.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    const row = isBelow
      ? [...children].findLast((each) => each.offsetTop < scrollTop + clientHeight)
      : [...children].find((each) => each.offsetTop >= scrollTop);
    return row && { position: row.position, offset: isBelow ? row.textContent.length : 0 };
  }

  #placeOf(node, offset) {
    if (node === this.#scroller) {
      const row = node.children[offset] ?? node.lastElementChild;
      const isPast = !node.children[offset];
      return row && { position: row.position, offset: isPast ? row.textContent.length : 0 };
    }
    if (!node || !this.#scroller.contains(node)) return null;
    const row = (node.closest ? node : node.parentElement).closest(".rjw-line");
    const before = new Range();
    before.setStart(row, 0);
    before.setEnd(node, offset);
    return { position: row.position, offset: String(before).length };
  }
}

function isSame(one, other) {
  return one?.position === other?.position && one?.offset === other?.offset;
}

function pointIn(row, offset) {
  const texts = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  let left = offset;
  while (texts.nextNode()) {
    const { length } = texts.currentNode.textContent;
    if (left <= length) return { node: texts.currentNode, offset: left };
    left -= length;
  }
  return { node: row.lastElementChild ?? row, offset: 0 };
}
