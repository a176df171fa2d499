// Counts a running job's duration by the cluster's clock, which may differ from the browser's.

export class ClusterClock {
  #ahead = 0;

  // `now` is in seconds since 1970.
  set(now) {
    this.#ahead = now - performance.now() / 1000;
  }

  durationOf(job) {
    return job.seconds ?? Math.max(performance.now() / 1000 + this.#ahead - job.started, 0);
  }
}
