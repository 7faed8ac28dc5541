// Draws a waterfall: one slow call's longest entries on a time axis. Each track, which is a thread
// or a stream, gets a band. A band has as many lanes as its slices need in order not to overlap.

/**
 * @param {Slice[]} slices Sorted by their starts, with an outer slice before those inside it.
 * @returns {number[]} The lane of each slice, which is the first lane that is free. So a child is
 *   drawn under its parent, and async calls that overlap without nesting are drawn under each
 *   other.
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

/**
 * @param {Inside} inside
 * @returns {HTMLElement}
 */
function drawWaterfall({ duration_ns, usual_ns, parts, tracks }) {
  // The axis can be longer than the call: the GPU may still be at work when the call has ended, and
  // a usual call may take longer than this one.
  const ends = tracks.flatMap(({ slices }) => slices.map(([, start, ns]) => start + ns));
  const whole = Math.max(1, duration_ns, usual_ns ?? 0, ...ends);
  const percent = (ns) => `${(ns / whole) * 100}%`;
  const band = (name, lanes, ...boxes) => {
    const area = element("div", { class: "lanes", role: "list", "aria-label": name, style: `--lanes: ${lanes}` }, ...boxes);
    return element("div", { class: "band" }, element("span", { title: name }, isolated(name)), area);
  };
  const box = (track, [part, start, ns], lane, isFirst) => {
    const [[name]] = parts.rows[part].cells;
    const tip = { title: name, facts: [["Took", formatTime(ns)], ["Began after", formatTime(start)], ["On", track]] };
    const style = `left: ${percent(start)}; width: ${percent(ns)}; --lane: ${lane}; --hue: ${hueOf(name)}`;
    const texts = ns / whole < 0.04 ? [] : [isolated(name), " ", element("span", {}, formatTime(ns))];
    return element("div", { class: "slice", role: "listitem", style, ...markAttributes(tip, isFirst) }, ...texts);
  };
  const drawTrack = ({ name, slices }, track) => {
    const lanes = lanesOf(slices);
    return band(name, Math.max(...lanes) + 1, ...slices.map((slice, at) => box(name, slice, lanes[at], track === 0 && at === 0)));
  };
  const drawUsual = () => {
    const bar = element("div", { class: "slice usual", role: "listitem", "aria-label": formatTime(usual_ns), style: `width: ${percent(usual_ns)}` });
    // The label goes after a short bar, and on top of a long one.
    const place = usual_ns < whole / 2 ? percent(usual_ns) : 0;
    return band("a usual call", 1, bar, element("span", { class: "after", "aria-hidden": true, style: `left: ${place}` }, formatTime(usual_ns)));
  };
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => element("span", { style: `--share: ${share}` }, formatTime(whole * share)));
  const axis = element("div", { class: "band", "aria-hidden": true }, element("span"), element("div", { class: "ticks" }, ...ticks));
  const usual = usual_ns === null ? [] : [drawUsual()];
  return element("div", { class: "waterfall", "data-marks": true }, axis, ...usual, ...tracks.map(drawTrack));
}
