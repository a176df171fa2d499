// Counts a running job's duration by the cluster's clock, which may differ from the browser's.

// With no word from the kernel for this long, durations stand still.
const SILENCE_SECONDS = 35;

export class ClusterClock {
  #now = 0;
  #setAt = 0;

  // `now` is in seconds since 1970.
  set(now) {
    [this.#now, this.#setAt] = [now, performance.now()];
  }

  durationOf(job) {
    const since = Math.min((performance.now() - this.#setAt) / 1000, SILENCE_SECONDS);
    return job.seconds ?? Math.max(this.#now + since - job.started, 0);
  }
}
