// The kernel searches the whole log. While it is busy, we search the rows that we hold.

import { Matcher } from "./log_matcher.js";

const LOCAL_SEARCH_AFTER_MS = 500;
// An answer that took longer has waited for a cell, and must not move the view from under the user.
const LATE_ANSWER_MS = 5000;

export class Search {
  #rows;
  #onChange;
  #id = null;
  #matcher = null;
  #marks = new Map();
  #unmarked = [];
  #index = null;
  #local = null;
  #turn = 0;
  #isNew = false;
  #isCounting = false;
  #unansweredSince = null;

  constructor(rows, onChange) {
    this.#rows = rows;
    this.#onChange = onChange;
  }

  get label() {
    const { id, count, is_scanning: isScanning, error } = this.#rows.settings.search;
    if (this.#id === null) return "";
    if (id === this.#id && error) return error;
    const place = this.#index === null ? "" : `${(this.#index + 1).toLocaleString()}/`;
    if (this.#local) {
      const hits = this.#local.count ? `${place}${this.#local.count.toLocaleString()}` : "none";
      return `${hits} in ${this.#local.searched.toLocaleString()} loaded lines`;
    }
    if (id !== this.#id) return "searching…";
    if (isScanning) return `${count.toLocaleString()} so far…`;
    return count ? `${place}${count.toLocaleString()}` : "no matches";
  }

  // Starts a search in place of the last one. Empty text ends it.
  start(text, isRegex) {
    this.close();
    this.#id = text ? String(Math.random()) : null;
    this.#matcher = text ? new Matcher(text, isRegex) : null;
    this.#marks = new Map();
    this.#isNew = true;
    this.#index = this.#local = null;
    this.#turn++;
    this.#rows.send({ type: "search", id: this.#id, text, is_regex: isRegex });
    this.#onChange();
  }

  // While the kernel has not heard of the search, new rows are counted here.
  recount() {
    if (!this.#local || this.#isCounting) return;
    this.#isCounting = true;
    setTimeout(async () => {
      this.#isCounting = false;
      const [id, held] = [this.#id, this.#rows.held()];
      const hits = await this.#hitsAmong(held);
      if (!hits || !this.#local || id !== this.#id) return;
      this.#local = { count: hits.length, searched: held.length };
      this.#onChange();
    }, LOCAL_SEARCH_AFTER_MS);
  }

  // For when positions have changed their meaning.
  forgetPlace() {
    this.#index = this.#local = null;
  }

  close() {
    this.#matcher?.close();
  }

  // Calls `onHit` with the position of the nearest hit past `from`.
  async find(from, backwards, onHit) {
    if (this.#id === null) return;
    const turn = ++this.#turn;
    const isFirst = this.#isNew;
    this.#isNew = false;
    let guess = null;
    const findWithoutKernel = async () => {
      const { id, is_scanning: isScanning } = this.#rows.settings.search;
      if (id === this.#id && isScanning) return; // It has heard us, and is at work.
      guess = await this.#findLocally(from, backwards, () => turn === this.#turn);
      if (guess !== null) onHit(guess);
      this.#onChange();
    };
    this.#unansweredSince ??= Date.now();
    const askedAt = Date.now();
    const timer = setTimeout(
      findWithoutKernel,
      this.#unansweredSince + LOCAL_SEARCH_AFTER_MS - askedAt,
    );
    const isInTime = () => Date.now() < askedAt + LATE_ANSWER_MS;
    let wasHeard = false;
    const noteHearing = () => {
      wasHeard ||= this.#rows.settings.search.id === this.#id && isInTime();
    };
    this.#rows.addEventListener("change", noteHearing);

    const { hit } = await this.#rows.ask({ type: "find", from, backwards });
    clearTimeout(timer);
    this.#rows.removeEventListener("change", noteHearing);
    this.#unansweredSince = null;
    if (turn !== this.#turn) return;
    this.#turn++;
    this.#local = null;
    // A guess among the held rows gives way to the real match, unless that has waited for a cell.
    const stays = guess !== null && !isInTime() && !(isFirst && wasHeard);
    this.#index = stays && guess !== hit?.[1] ? null : (hit?.[0] ?? null);
    if (hit && !stays) onHit(hit[1]);
    this.#onChange();
  }

  // The ranges to highlight in a row. They are worked out in the background at first.
  marksOf(text) {
    if (!this.#matcher) return [];
    if (!this.#marks.has(text)) {
      if (this.#marks.size > 20000) this.#marks.clear();
      this.#marks.set(text, []);
      if (this.#unmarked.push(text) === 1) queueMicrotask(() => this.#mark());
    }
    return this.#marks.get(text);
  }

  async #mark() {
    const [texts, marks] = [this.#unmarked.splice(0), this.#marks];
    const ranges = await this.#matcher?.match(texts);
    for (const [index, found] of (ranges ?? []).entries()) marks.set(texts[index], found);
    this.#onChange();
  }

  // The positions of the rows that match, or null if the pattern does not work here.
  async #hitsAmong(held) {
    const ranges = await this.#matcher?.match(held.map(([, row]) => row.text));
    return ranges && held.filter((_, index) => ranges[index].length).map(([position]) => position);
  }

  async #findLocally(from, backwards, isStillWanted) {
    const held = this.#rows.held();
    const hits = await this.#hitsAmong(held);
    if (!hits || !isStillWanted()) return null;
    this.#local = { count: hits.length, searched: held.length };
    if (!hits.length) return null;
    const nearest = backwards
      ? hits.findLastIndex((position) => position < from)
      : Math.max(
          hits.findIndex((position) => position > from),
          0,
        );
    this.#index = (nearest + hits.length) % hits.length;
    return hits[this.#index];
  }
}
