// Formats numbers for people, in the same way as the text report does (`render/human.rs`). A number
// that was not measured becomes an empty string.

/**
 * Three significant digits, in the first of `units` that keeps the number under 1,000.
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 * @returns {string}
 */
function formatScaled(value, step, units) {
  let at = 0;
  for (; value >= 999.5 && at + 1 < units.length; at++) value /= step;
  if (value >= 1e6) return value.toExponential(2).replace("+", "") + units[at];
  const whole = value >= 99.95 || (at === 0 && Number.isInteger(value));
  return formatFixed(value, whole ? 0 : value >= 9.995 ? 1 : 2) + units[at];
}

/**
 * Like `toFixed`, but an exact tie goes to the even digit, as it does in Rust.
 * @param {number} value
 * @param {number} digits
 * @returns {string}
 */
function formatFixed(value, digits) {
  const halves = value * 2 ** (digits + 1);
  const down = Math.floor(value * 10 ** digits);
  const tiesDown = halves % 2 === 1 && down % 2 === 0;
  return (tiesDown ? down / 10 ** digits : value).toFixed(digits);
}

/**
 * @param {?number} ns
 * @returns {string}
 */
function formatTime(ns) {
  if (ns === null) return "";
  if (ns === 0) return "0 s";
  if (ns < 999.5e9) return formatScaled(Math.round(ns), 1e3, [" ns", " µs", " ms", " s"]);
  return formatScaled(ns / 1e9, 60, [" s", " min", " h"]);
}

/**
 * @param {?number} count
 * @returns {string}
 */
function formatCount(count) {
  return count === null ? "" : String(count).replace(/\B(?=(\d{3})+$)/g, ",");
}

/**
 * @param {number} count
 * @param {string} noun A noun whose plural ends in s.
 * @returns {string}
 */
function formatCounted(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string}
 */
function formatShare(part, whole) {
  return whole === 0 ? "" : `${formatFixed((part / whole) * 100, 1)}%`;
}

/**
 * @param {number} ratio
 * @returns {string}
 */
function formatRatio(ratio) {
  return ratio >= 999.5 ? ">999×" : `${formatFixed(ratio, ratio >= 99.95 ? 0 : 1)}×`;
}

/**
 * @param {number} perSecond
 * @returns {string}
 */
function formatRate(perSecond) {
  const isTiny = perSecond > 0 && perSecond < 0.1;
  return `${isTiny ? perSecond.toPrecision(2) : formatScaled(perSecond, 1e3, ["", " k", " M", " G"])}/s`;
}

/**
 * @param {number} unixMs
 * @returns {string} The time of day in UTC, which the report's sentences use too.
 */
function formatClock(unixMs) {
  return `${new Date(unixMs).toISOString().slice(11, 19)} UTC`;
}

/**
 * @param {string} label Such as `1.50 ms` or `20.0/s`.
 * @returns {string} The label without trailing zeros, for an axis: `1.5 ms` or `20/s`.
 */
function withoutZeros(label) {
  return label.replace(/(\.\d*?)0+(?!\d)/, "$1").replace(/\.(?!\d)/, "");
}
