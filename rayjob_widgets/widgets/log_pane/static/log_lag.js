// How far this page is behind the kernel, which stamps each frame by its own clock.

// Several heartbeats. See frames.py.
const BEHIND_SECONDS = 8;

const now = () => performance.now() / 1000;

export class Lag {
  // The difference between the two clocks, as of a frame that did not wait.
  #offset = Infinity;
  #last = null;

  note(sentAt) {
    const [last, arrivedAt] = [this.#last, now()];
    // Frames that have queued up come in a burst. A calm pace shows that there is no queue.
    const gap = last ? arrivedAt - last.arrivedAt : 0;
    const isCalm = gap > 1 && Math.abs(gap - (sentAt - last.sentAt)) < 0.3;
    this.#offset = Math.min(isCalm ? Infinity : this.#offset, arrivedAt - sentAt);
    this.#last = { sentAt, arrivedAt };
  }

  get isBehind() {
    return Boolean(this.#last) && now() - this.#offset - this.#last.sentAt > BEHIND_SECONDS;
  }
}
