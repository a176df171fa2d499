// Finds a query in rows. It runs in a worker, where a runaway pattern can be ended.

const TIME_LIMIT_MS = 3000;

function work() {
  self.onmessage = ({ data: { source, flags, texts } }) => {
    const pattern = new RegExp(source, flags);
    const ranges = (text) =>
      [...text.matchAll(pattern)].slice(0, 100).map((m) => [m.index, m.index + m[0].length]);
    postMessage(texts.map(ranges));
  };
}

export class Matcher {
  #pattern;
  #worker = null;
  #pending = [];

  // As in the kernel, a query ignores case unless it has a capital.
  constructor(text, isRegex) {
    const source = isRegex ? text : text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    this.#pattern = { source, flags: /(?<!\\)\p{Lu}/u.test(text) ? "g" : "gi" };
    const url = URL.createObjectURL(new Blob([`(${work})()`], { type: "text/javascript" }));
    this.#worker = new Worker(url);
    this.#worker.onmessage = ({ data }) => this.#pending.shift()?.(data);
    this.#worker.onerror = (event) => {
      event.preventDefault(); // Python has syntax that JavaScript lacks.
      this.close();
    };
    URL.revokeObjectURL(url);
  }

  // The [start, end] pairs in each text, or null if the pattern does not work here.
  match(texts) {
    if (!this.#worker) return Promise.resolve(null);
    return new Promise((resolve) => {
      const timer = setTimeout(() => this.close(), TIME_LIMIT_MS);
      this.#pending.push((ranges) => {
        clearTimeout(timer);
        resolve(ranges);
      });
      this.#worker.postMessage({ ...this.#pattern, texts });
    });
  }

  close() {
    this.#worker?.terminate();
    this.#worker = null;
    for (const resolve of this.#pending.splice(0)) resolve(null);
  }
}
