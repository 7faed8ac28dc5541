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
 * @returns {F} The same function, which runs again only when it is given something new.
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
 * @returns {(text: string) => boolean} Whether a text has each word of the query, in any case.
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
 * @returns {number} The same hue for a name in every report. It leaves out labels, since a frame
 *   does not repeat those that it inherits, and its row in the table does.
 */
function hueOf(name) {
  const [bare] = name.split(/ \S+=/, 1);
  let hash = 0x811c9dc5;
  for (let at = 0; at < bare.length; at++) hash = Math.imul(hash ^ bare.charCodeAt(at), 0x01000193);
  return HUES[(hash >>> 0) % HUES.length];
}
