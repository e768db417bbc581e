// Numbers as an operator reads them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const UNITS = /** @type {const} */ ([
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
]);

/** @type {(value: number) => string} */
export const count = (value) => (value < 1e6 ? WHOLE : COMPACT).format(value);

/**
 * Rounded down, so that time left is never overstated.
 * @type {(seconds: number) => string}
 */
export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${count(Math.floor(seconds / size))} ${unit}`;
}

/**
 * Rounded down, so that only a tag with nothing left shows 100%.
 * @type {(part: number) => string}
 */
export const percent = (part) => (part < 0.001 ? "<0.1%" : `${Math.floor(part * 1000 + 1e-9) / 10}%`);

/** @type {(milliseconds: number) => string} */
export function skew(milliseconds) {
  const size = Math.abs(milliseconds);
  const sign = ["−", "", "+"][Math.sign(milliseconds) + 1];
  return sign + (size < 2000 ? `${size} ms` : duration(size / 1000));
}

/** @typedef {"" | "warn" | "bad"} Tone */

/** @type {(seconds: number) => Tone} */
export const coverTone = (seconds) => (seconds < 10 ? "bad" : seconds < 60 ? "warn" : "");

/** @type {(part: number) => Tone} */
export const usedTone = (part) => (part >= 0.99 ? "bad" : part >= 0.8 ? "warn" : "");
