// A histogram of times, on a logarithmic axis.

const BUCKETS_PER_OCTAVE = 8;
const PLOT_TOP = 18;
const PLOT_BOTTOM = 96;

/**
 * @param {number} index
 * @returns {number} The time at which the bucket begins, in nanoseconds.
 */
function bucketEdge(index) {
  return 2 ** (index / BUCKETS_PER_OCTAVE) * 1e9;
}

/**
 * @param {number} ns
 * @returns {number} The time's position on the logarithmic axis, in buckets.
 */
function bucketPlace(ns) {
  return Math.log2(ns / 1e9) * BUCKETS_PER_OCTAVE;
}

/**
 * @param {number} low The start of the axis, in buckets.
 * @param {number} high
 * @returns {number[]} At most five round times between `low` and `high`.
 */
function axisTicks(low, high) {
  const inside = (ns) => Number.isInteger(ns) && bucketPlace(ns) > low && bucketPlace(ns) < high;
  const decades = Array.from({ length: 20 }, (_, power) => Number(`1e${power}`));
  const choices = [
    decades.flatMap((ns) => [ns, 2 * ns, 5 * ns]),
    decades.flatMap((ns) => [ns, 3 * ns]),
    ...[1, 2, 3, 6].map((step) => decades.filter((_, power) => power % step === 0)),
  ];
  return choices.map((ticks) => ticks.filter(inside)).find((ticks) => ticks.length <= 5);
}

/**
 * @param {Distribution} distribution It must have at least one bucket.
 * @returns {SVGElement}
 */
function drawHistogram({ title, count, buckets, p50_ns, p99_ns }) {
  const [first, last] = [buckets[0][0], buckets.at(-1)[0] + 1];
  // The margin makes room for the labels p50 and p99, and widens a narrow distribution's axis
  // enough for two ticks.
  const margin = Math.max((last - first) * 0.14, (26 - (last - first)) / 2);
  const [low, high] = [first - margin, last + margin];
  const percent = (length) => `${(length / (high - low)) * 100}%`;
  const xOf = (ns) => percent(bucketPlace(ns) - low);
  const upright = (x, y1, y2, kind) => svgElement("line", { x1: x, x2: x, y1, y2, class: kind });

  const range = `${formatTime(bucketEdge(first))} to ${formatTime(bucketEdge(last))}`;
  const label = `Histogram of ${title}, from ${range} on a log axis`;
  const chart = svgElement("svg", { role: "group", "aria-label": label, height: PLOT_BOTTOM + 22 });
  const inset = (high - low) * 0.06;
  for (const ns of axisTicks(low + inset, high - inset)) {
    const text = withoutZeros(formatTime(ns));
    chart.append(
      upright(xOf(ns), PLOT_TOP, PLOT_BOTTOM + 4, "grid"),
      svgElement("text", { x: xOf(ns), y: PLOT_BOTTOM + 17, "text-anchor": "middle" }, text),
    );
  }

  const columns = [];
  const tallest = buckets.reduce((most, [, held]) => Math.max(most, held), 1);
  for (const [index, held] of buckets) {
    // One slow call in a million may be what the reader is looking for, so every bar is high enough
    // to see.
    const height = Math.max(2, (held / tallest) * (PLOT_BOTTOM - PLOT_TOP - 4));
    const x = percent(index - low);
    chart.append(svgElement("rect", { class: "bar", x, width: percent(0.88), y: PLOT_BOTTOM - height, height }));
    const tip = {
      title: `${formatTime(bucketEdge(index))} to ${formatTime(bucketEdge(index + 1))}`,
      facts: [["Count", formatCount(held)], ["Share", formatShare(held, count)]],
    };
    columns.push({ place: { "data-key": index, x, width: percent(1), y: PLOT_TOP, height: PLOT_BOTTOM - PLOT_TOP }, tip });
  }
  chart.append(chartColumns(columns));
  chart.append(svgElement("line", { x1: 0, x2: "100%", y1: PLOT_BOTTOM, y2: PLOT_BOTTOM, class: "axis" }));

  // The labels face away from each other, because p50 and p99 can be at the same position.
  for (const [name, ns, anchor, dx] of [["p50", p50_ns, "end", -4], ["p99", p99_ns, "start", 4]]) {
    if (!(ns > 0)) continue;
    chart.append(
      upright(xOf(ns), 4, PLOT_BOTTOM, "mark"),
      svgElement("text", { class: "mark", x: xOf(ns), dx, y: 12, "text-anchor": anchor }, name),
    );
  }
  return chart;
}
