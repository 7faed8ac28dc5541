// One slow call's longest entries on a time axis, with a band for each of its threads and streams.

/**
 * @param {Slice[]} slices By their starts, the outer ones first.
 * @returns {number[]} The lane of each: the first that is free. So a child is under its parent.
 */
function lanesOf(slices) {
  const ends = [];
  return slices.map(([, start, ns]) => {
    const free = ends.findIndex((end) => end <= start);
    const lane = free < 0 ? ends.length : free;
    ends[lane] = start + ns;
    return lane;
  });
}

/** @type {(call: SlowCall, part: number) => string} */
const partName = ({ parts }, part) => parts.rows[part].cells[0][0];

/**
 * @param {SlowCall} call
 * @returns {HTMLElement}
 */
function drawWaterfall(call) {
  // The GPU may still be at work when the call has ended.
  const whole = Math.max(1, call.duration_ns, ...call.tracks.flatMap(({ slices }) => slices.map(([, start, ns]) => start + ns)));
  const percent = (ns) => `${(ns / whole) * 100}%`;
  const band = (name, lanes, ...boxes) => {
    const area = element("div", { class: "lanes", role: "list", "aria-label": name, style: `--lanes: ${lanes}` }, ...boxes);
    return element("div", { class: "band" }, element("span", { title: name }, isolated(name)), area);
  };
  const box = (name, start, ns, lane, attributes) => {
    const style = `left: ${percent(start)}; width: ${percent(ns)}; --lane: ${lane}; --hue: ${hueOf(name)}`;
    const label = `${name}, ${formatTime(ns)}, from ${formatTime(start)}`;
    const texts = ns / whole < 0.04 ? [] : [isolated(name), " ", element("span", {}, formatTime(ns))];
    return element("div", { class: "slice", role: "listitem", "aria-label": label, style, ...attributes }, ...texts);
  };
  const drawTrack = ({ name, slices }, track) => {
    const lanes = lanesOf(slices);
    const boxes = slices.map(([part, start, ns], at) => box(partName(call, part), start, ns, lanes[at], { "data-track": track, "data-slice": at }));
    return band(name, Math.max(...lanes) + 1, ...boxes);
  };
  const usual = element("div", { class: "slice usual", role: "listitem", "aria-label": formatTime(call.usual_ns), style: `width: ${percent(call.usual_ns)}` });
  const usualTime = element("span", { class: "after", "aria-hidden": true, style: `left: ${percent(call.usual_ns)}` }, formatTime(call.usual_ns));
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => element("span", { style: `--share: ${share}` }, formatTime(whole * share)));
  const axis = element("div", { class: "band", "aria-hidden": true }, element("span"), element("div", { class: "ticks" }, ...ticks));
  return element("div", { class: "waterfall" }, axis, band("a usual call", 1, usual, usualTime), ...call.tracks.map(drawTrack));
}

/**
 * @param {SlowCall} call
 * @param {DOMStringMap} place The data of a slice's element.
 * @returns {Tip}
 */
function describeSlice(call, { track, slice }) {
  const { name, slices } = call.tracks[track];
  const [part, start, ns] = slices[slice];
  return { title: partName(call, part), facts: [["Took", formatTime(ns)], ["Began after", formatTime(start)], ["On", name]] };
}
