// Numbers as people read them. null is a figure that is not known.

const UNKNOWN = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export function count(number) {
  return number === null ? UNKNOWN : whole.format(number);
}

export function rate(perSecond) {
  return perSecond === null ? UNKNOWN : `${rounded.format(perSecond)}/s`;
}

export function microseconds(us) {
  if (us === null) return UNKNOWN;
  if (us < 1e3) return `${whole.format(us)} µs`;
  return us < 1e6 ? `${rounded.format(us / 1e3)} ms` : `${rounded.format(us / 1e6)} s`;
}

export function milliseconds(ms) {
  return ms ? microseconds(ms * 1e3) : "0 ms";
}
