// One slow call's longest entries on a time axis, with a band for each of its threads and streams.

/**
 * @param {Slice[]} slices By their starts, the outer ones first.
 * @returns {number[]} The lane of each: the first that is free. So a child is under its parent, and
 *   async calls that overlap without nesting are under each other.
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
  // The GPU may still be at work when the call has ended, and a usual call may be the longer one.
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
    // The label follows a short bar, and lies on a long one.
    const place = usual_ns < whole / 2 ? percent(usual_ns) : 0;
    return band("a usual call", 1, bar, element("span", { class: "after", "aria-hidden": true, style: `left: ${place}` }, formatTime(usual_ns)));
  };
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => element("span", { style: `--share: ${share}` }, formatTime(whole * share)));
  const axis = element("div", { class: "band", "aria-hidden": true }, element("span"), element("div", { class: "ticks" }, ...ticks));
  const usual = usual_ns === null ? [] : [drawUsual()];
  return element("div", { class: "waterfall", "data-marks": true }, axis, ...usual, ...tracks.map(drawTrack));
}
