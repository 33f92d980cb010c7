// Rates and percentiles of one keyspace, from the differences between its samples.

export const WINDOW_MS = 120000;
const RECENT_MS = 10000;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const minus = (later, earlier) => later.map((number, i) => number - (earlier?.[i] ?? 0));

// Interpolates within a bucket, as Prometheus does.
function percentile(counts, bounds, share) {
  let rank = share * sum(counts);
  if (!rank) return null;
  for (const [i, bound] of bounds.entries()) {
    const floor = bounds[i - 1] ?? 0;
    if (rank <= counts[i]) return floor + ((bound - floor) * rank) / counts[i];
    rank -= counts[i];
  }
  return bounds.at(-1);
}

function between(earlier, later, bounds) {
  const seconds = (later.taken_ms - earlier.taken_ms) / 1000;
  const spread = (counts) => ({
    median: percentile(counts, bounds, 0.5),
    tail: percentile(counts, bounds, 0.99),
  });
  const operations = later.operations.map(({ name, requests, latency }) => {
    const before = earlier.operations.find((operation) => operation.name === name);
    const counts = minus(latency, before?.latency);
    const rate = seconds ? (requests - (before?.requests ?? 0)) / seconds : null;
    return { name, requests, rate, counts, ...spread(counts) };
  });
  const counts = later.journal_latency.map((_, i) => sum(operations.map((o) => o.counts[i])));
  return {
    ms: later.taken_ms,
    rate: seconds ? sum(operations.map((operation) => operation.rate)) : null,
    latency: spread(counts),
    journal: spread(minus(later.journal_latency, earlier.journal_latency)),
    operations,
  };
}

function hasRestarted(earlier, later) {
  const requests = (sample, name) => sample.operations.find((o) => o.name === name)?.requests ?? 0;
  return (
    later.taken_ms <= earlier.taken_ms ||
    minus(later.journal_latency, earlier.journal_latency).some((number) => number < 0) ||
    earlier.operations.some((operation) => operation.requests > requests(later, operation.name))
  );
}

export class History {
  #samples = []; // of the last RECENT_MS, and at least one
  points = []; // one for each sample of the last WINDOW_MS
  recent = null; // the same figures over the last RECENT_MS

  add(sample, bounds) {
    const last = this.#samples.at(-1);
    if (last && hasRestarted(last, sample)) [this.#samples, this.points] = [[], []];
    else if (last) this.points.push(between(last, sample, bounds));
    this.points = this.points.filter((point) => point.ms >= sample.taken_ms - WINDOW_MS);
    this.#samples.push(sample);
    while (this.#samples.length > 2 && this.#samples[0].taken_ms < sample.taken_ms - RECENT_MS)
      this.#samples.shift();
    this.recent = between(this.#samples[0], sample, bounds);
  }
}
