// Small functions that know nothing of the page.

/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(value: number, least: number, most: number) => number} */
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/** @type {(event: KeyboardEvent) => boolean} */
const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey;

/**
 * @template {(...inputs: any[]) => any} F
 * @param {F} compute
 * @returns {F} A function that remembers its last result, and runs `compute` again only if an
 *   argument has changed.
 */
function remembering(compute) {
  let lastInputs, result;
  return (...inputs) => {
    if (!lastInputs?.every((input, at) => input === inputs[at])) result = compute(...inputs);
    lastInputs = inputs;
    return result;
  };
}

/**
 * @param {string} query
 * @returns {(text: string) => boolean} A test of whether a text contains every word of the query,
 *   in upper or lower case.
 */
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/);
  return (text) => {
    const lowerCase = text.toLowerCase();
    return words.every((word) => lowerCase.includes(word));
  };
}

const HUES = [250, 195, 150, 85, 290, 225, 55, 170, 320, 115, 270];

/**
 * @param {string} name
 * @returns {number} A hue, which is the same for a name in every report. Labels are ignored, since
 *   a span's frame in the flame graph omits the labels that it inherits, while its row in the table
 *   has them.
 */
function hueOf(name) {
  const [bare] = name.split(/ \S+=/, 1);
  let hash = 0x811c9dc5;
  for (let at = 0; at < bare.length; at++) hash = Math.imul(hash ^ bare.charCodeAt(at), 0x01000193);
  return HUES[(hash >>> 0) % HUES.length];
}
