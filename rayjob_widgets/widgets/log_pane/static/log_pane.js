// The log pane: its toolbar, and the wiring of rows, viewport and search.

import { element, setText, tool, toolGroup } from "../../core/static/dom.js";
import { hosted } from "../../core/static/host.js";
import { heldText, textToCopy } from "./log_copy.js";
import { fitToConsole } from "./log_height.js";
import { Rows } from "./log_rows.js";
import { Search } from "./log_search.js";
import { Viewport } from "./log_viewport.js";

const TYPING_PAUSE_MS = 200;
const NOTE_MS = 10_000;

function isPressed(button) {
  return button.getAttribute("aria-pressed") === "true";
}

function switchTool(text, onSwitch, label = text) {
  const flip = () => {
    button.setAttribute("aria-pressed", !isPressed(button));
    onSwitch(isPressed(button));
  };
  const button = tool(text, flip, { label });
  button.setAttribute("aria-pressed", "false");
  return button;
}

class Pane {
  #rows;
  #search;
  #viewport;
  #waitNote;
  #typingTimer;
  #message = "";
  #shown = {};

  #query = element("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the log",
    oninput: () => {
      clearTimeout(this.#typingTimer);
      this.#typingTimer = setTimeout(() => this.#startSearch(), TYPING_PAUSE_MS);
    },
    onkeydown: (event) => this.#onQueryKey(event),
  });
  #regex = switchTool("Regex", () => this.#startSearch(), "Regex: regular expression");
  #count = element("span", { class: "rjw-count", "aria-live": "polite" });
  #errors = switchTool("Errors only", () => this.#sendFilter());
  #worker = element("select", { "aria-label": "Worker", onchange: () => this.#sendFilter() });
  #traceback = tool("First traceback", () => this.#reveal(this.#rows.state.traceback_line));
  #follow = tool("Jump to latest", () => this.#viewport.followEnd());
  #copier = tool("Copy", () => this.#copy());
  #state = element("span", { class: "rjw-follow-state" });
  #empty = element("div", { class: "rjw-empty" });
  #notice = element("div", { class: "rjw-notice", "aria-live": "polite" });

  constructor(rows, waitNote, signal) {
    this.#waitNote = waitNote;
    this.#rows = rows;
    this.#search = new Search(rows, () => this.#viewport.redraw());
    this.#viewport = new Viewport(rows, {
      marksOf: (text) => this.#search.marksOf(text),
      onDraw: () => this.#update(),
      onLineNumber: (line) => this.#reveal(line),
      signal,
    });
    // Pressing the button must not clear the selection that it is to copy.
    this.#copier.addEventListener("mousedown", (event) => {
      event.preventDefault();
      event.stopPropagation();
    });
    const toolbar = element(
      "div",
      { class: "rjw-toolbar" },
      toolGroup(
        this.#query,
        this.#regex,
        tool("↑", () => this.#step(true), { label: "Previous match" }),
        tool("↓", () => this.#step(false), { label: "Next match" }),
        this.#count,
      ),
      toolGroup(
        this.#errors,
        this.#worker,
        this.#traceback,
        switchTool("Wrap", (isOn) => this.#wrap(isOn)),
        this.#copier,
        tool("Save", () => this.#save()),
      ),
    );
    this.#viewport.node.append(this.#empty);
    const footer = element("div", { class: "rjw-footer" }, this.#notice, this.#state, this.#follow);
    this.node = element(
      "div",
      {
        class: "rjw-loaded rjw-pane",
        onkeydown: (event) => this.#onKey(event),
      },
      toolbar,
      this.#viewport.node,
      footer,
    );
    rows.addEventListener("change", () => this.#viewport.redraw(), { signal });
    rows.addEventListener("change", () => this.#search.recount(), { signal });
    rows.addEventListener("reset", () => this.#onNewJob(), { signal });
    signal.addEventListener("abort", () => this.#search.close());
    document.addEventListener("copy", (event) => this.#onCopy(event), { signal });
    document.addEventListener("click", (event) => this.#onJump(event), { signal });
    document.addEventListener("rjw-find", (event) => this.#onFind(event), { signal });
    this.#reportLooking(signal);
    fitToConsole(this.#viewport.node, signal);
    const ticking = setInterval(() => document.hidden || this.#update(), 2000);
    signal.addEventListener("abort", () => clearInterval(ticking));
    this.#update();
  }

  #update() {
    const { state, settings, isFiltered } = this.#rows;
    if (this.#isNew("epoch", state.epoch) && this.#viewport.current === null)
      this.#search.forgetPlace();
    if (this.#isNew("workers", state.workers)) {
      const options = state.workers.map((name) => new Option(name.slice(1, -1), name));
      this.#worker.replaceChildren(new Option("All workers", ""), ...options);
      this.#worker.hidden = !options.length;
      this.#worker.value = settings.filter.worker ?? "";
    }
    if (this.#isNew("filter", settings.filter)) {
      this.#search.forgetPlace();
      this.#errors.setAttribute("aria-pressed", Boolean(settings.filter.errors_only));
      this.#worker.value = settings.filter.worker ?? "";
    }
    const isFollowing = this.#viewport.isFollowing;
    const nothing = state.is_over ? "No output." : "Waiting for output…";
    const lines = `${state.total.toLocaleString()} ${state.total === 1 ? "line" : "lines"}`;
    const noMatch = state.is_scanning ? "Filtering…" : "No lines match the filter.";
    this.node.classList.toggle("rjw-filtered", isFiltered);
    this.node.classList.toggle("rjw-blank", !state.total && !isFiltered);
    this.node.toggleAttribute("data-has-cause", Boolean(state.cause_line));
    this.#traceback.hidden = !state.traceback_line;
    this.#follow.hidden = isFollowing;
    setText(this.#empty, state.total ? "" : isFiltered ? noMatch : nothing);
    setText(this.#state, this.#rows.at(0)?.line === null ? "" : `${lines} · ${this.#motion}`);
    setText(this.#count, this.#search.label);
    setText(this.#notice, [state.notice, this.#message].filter(Boolean).join(" "));
  }

  get #motion() {
    const { state, lag, isFiltered } = this.#rows;
    if (state.is_scanning && (isFiltered || state.is_over)) return "still scanning…";
    if (state.is_over) return "ended";
    if (lag.isBehind) return "behind, waiting for the kernel";
    return this.#viewport.isFollowing ? "following" : "paused";
  }

  #onNewJob() {
    this.#message = "";
    if (this.#query.value) this.#search.start(this.#query.value, isPressed(this.#regex));
  }

  #isNew(key, value) {
    const [before, now] = [this.#shown[key], JSON.stringify(value)];
    this.#shown[key] = now;
    return before !== now;
  }

  #say(message) {
    this.#message = message;
    this.#viewport.redraw();
  }

  // Asks the kernel, and says so if it keeps us waiting.
  async #ask(request) {
    const askedAt = Date.now();
    const timer = setInterval(() => this.#say(this.#waitNote(askedAt)), 600);
    const reply = await this.#rows.ask(request);
    clearInterval(timer);
    this.#say(reply.note ?? "");
    return reply;
  }

  #startSearch() {
    clearTimeout(this.#typingTimer);
    this.#typingTimer = null;
    this.#search.start(this.#query.value, isPressed(this.#regex));
    this.#viewport.current = null;
    this.#step(this.#viewport.isFollowing);
  }

  #step(backwards) {
    const viewport = this.#viewport;
    const edge = viewport.isFollowing ? this.#rows.state.total : viewport.top - 1;
    this.#search.find(viewport.current ?? edge, backwards, (hit) => viewport.pointOut(hit));
  }

  #onQueryKey(event) {
    if (event.key === "Escape") this.#query.value = "";
    if (event.key === "Escape" || (event.key === "Enter" && this.#typingTimer)) this.#startSearch();
    else if (event.key === "Enter") this.#step(event.shiftKey);
  }

  #onKey(event) {
    const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
    if (isFind || (event.key === "/" && event.target !== this.#query)) {
      event.preventDefault();
      this.#query.select();
    }
  }

  #sendFilter() {
    const worker = this.#worker.value || null;
    this.#ask({ type: "filter", errors_only: isPressed(this.#errors), worker });
  }

  // Shows a line among all the others, clearing any filter.
  async #reveal(line) {
    if (this.#rows.isFiltered)
      await this.#ask({ type: "filter", errors_only: false, worker: null });
    this.#viewport.pointOut(line - 1);
  }

  // The button is in the status panel above.
  #onJump({ target }) {
    if (this.#comeForward(target.closest?.(".rjw-jump"))) this.#reveal(this.#rows.state.cause_line);
  }

  // A chart has a value from this text.
  async #onFind(event) {
    const { target, detail } = event;
    if (!this.#comeForward(target)) return;
    if (this.#rows.isFiltered)
      await this.#ask({ type: "filter", errors_only: false, worker: null });
    this.#regex.setAttribute("aria-pressed", "false");
    this.#query.value = detail;
    this.#startSearch();
  }

  // Opens the log's tab, and returns true, if this pane is in one view with that element.
  #comeForward(asker) {
    const view = asker?.closest(".rjw-view");
    if (!view?.contains(this.node)) return false;
    view.querySelector(".rjw-tab").click(); // The log's tab is the first.
    const sizes = new ResizeObserver(() => {
      if (!this.node.offsetHeight) return;
      sizes.disconnect();
      this.#viewport.node.scrollIntoView({ block: "nearest" });
    });
    sizes.observe(this.node);
    return true;
  }

  #wrap(isOn) {
    this.#viewport.keepingPlace(() => this.node.classList.toggle("rjw-wrapped", isOn));
  }

  #onCopy(event) {
    const range = this.#viewport.selection.range;
    if (!range) return;
    event.preventDefault();
    const text = heldText(this.#rows, range);
    if (text === null) this.#copy();
    else event.clipboardData.setData("text/plain", text);
  }

  async #copy() {
    const range = this.#viewport.selection.range;
    const [text, note] = await textToCopy(this.#rows, range, (request) => this.#ask(request));
    try {
      if (text !== null) await navigator.clipboard.writeText(text);
      this.#say(note);
      setTimeout(() => this.#message === note && this.#say(""), NOTE_MS);
    } catch {
      this.#say("The browser refused to copy. Select the text and press Ctrl+C.");
    }
  }

  #save() {
    this.#ask({ type: "save" });
  }

  // A pane that nobody can see is polled less often.
  #reportLooking(signal) {
    let isOnScreen = true;
    const report = () => {
      this.#rows.send({ type: "looking", value: isOnScreen && !document.hidden });
    };
    const observer = new IntersectionObserver((entries) => {
      isOnScreen = entries.at(-1).isIntersecting;
      report();
    });
    observer.observe(this.node);
    document.addEventListener("visibilitychange", report, { signal });
    this.#rows.addEventListener("reset", report, { signal });
    signal.addEventListener("abort", () => observer.disconnect());
  }
}

function render({ model, el, waitNote }) {
  const lifetime = new AbortController();
  const rows = new Rows(model);
  el.append(new Pane(rows, waitNote, lifetime.signal).node);
  return () => {
    lifetime.abort();
    rows.close();
  };
}

export default hosted(render);
