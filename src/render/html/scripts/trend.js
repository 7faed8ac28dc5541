// The live page's plots of the chosen span's rate, latency and errors, in steps over the time that
// the page shows.

const TREND_TOP = 8;
const TREND_BOTTOM = 104;
const LATENCY_LINES = ["p50", "p99", "max"];

/**
 * A step, with its position and width on the time axis, in percent.
 * @typedef {Step & {left: number, width: number, tip: Tip}} PlacedStep
 */

/**
 * @typedef {object} Scale
 * @property {(value: number) => number} yOf
 * @property {[value: number, label: string][]} ticks
 */

/** @type {(count: number, length_ns: number) => number} */
const perSecond = (count, length_ns) => (length_ns > 0 ? count / (length_ns / 1e9) : 0);

/** @type {(fraction: number) => number} */
const trendHeight = (fraction) => TREND_BOTTOM - fraction * (TREND_BOTTOM - TREND_TOP);

/**
 * @param {number[]} rates
 * @returns {Scale} A linear scale from zero to a round number.
 */
function rateScale(rates) {
  const most = Math.max(...rates) || 1;
  const decade = 10 ** Math.floor(Math.log10(most));
  const top = [1, 2, 3, 4, 6, 8, 10].map((step) => step * decade).find((round) => round >= most * 0.999);
  const ticks = [0, top / 2, top].map((rate) => [rate, withoutZeros(formatRate(rate))]);
  return { yOf: (rate) => trendHeight(rate / top), ticks };
}

/**
 * @param {number[]} times There must be at least one.
 * @returns {Scale} A logarithmic scale, since a stall can take thousands of times as long as the
 *   p50.
 */
function timeScale(times) {
  const placeOf = (ns) => bucketPlace(Math.max(ns, 1));
  const [least, most] = [placeOf(Math.min(...times)), placeOf(Math.max(...times))];
  const margin = Math.max((most - least) * 0.06, (22 - (most - least)) / 2);
  const [low, high] = [least - margin, most + margin];
  const ticks = axisTicks(low, high).map((ns) => [ns, withoutZeros(formatTime(ns))]);
  return { yOf: (ns) => trendHeight((placeOf(ns) - low) / (high - low)), ticks };
}

/**
 * @param {PlacedStep[]} steps
 * @param {"calls" | "errors"} figure
 * @returns {{scale: Scale, marks: SVGElement[], caption: string[]}}
 */
function plotRate(steps, figure) {
  const rates = steps.map((step) => perSecond(step[figure], step.length_ns));
  const scale = rateScale(rates);
  const bar = ({ left, width }, at) => {
    // One error among thousands of calls must still show.
    const height = rates[at] > 0 ? Math.max(2, TREND_BOTTOM - scale.yOf(rates[at])) : 0;
    const place = { x: `${left}%`, width: `${width - Math.min(width / 5, 0.4)}%`, y: TREND_BOTTOM - height, height };
    return svgElement("rect", { class: `bar ${figure}`, ...place });
  };
  const count = sum(steps.map((step) => step[figure]));
  const mean = formatRate(perSecond(count, sum(steps.map((step) => step.length_ns))));
  return { scale, marks: steps.map(bar), caption: [count > 0 ? `${formatCount(count)} in all, at ${mean}` : "None"] };
}

/**
 * @param {PlacedStep[]} steps
 * @returns {{scale: Scale, marks: SVGElement[], caption: Node[]}}
 */
function plotLatency(steps) {
  const times = steps.flatMap((step) => [step.p50_ns, step.max_ns]).filter((ns) => ns !== null);
  const scale = timeScale(times.length > 0 ? times : [1e6]);
  const line = (name) => {
    // A step with no calls has no latency, and leaves a gap.
    const pieces = steps.map(({ left, width, [`${name}_ns`]: ns }, at) => {
      const isJoined = at > 0 && steps[at - 1][`${name}_ns`] !== null;
      return ns === null ? "" : `${isJoined ? "L" : "M"}${left} ${scale.yOf(ns)}h${width}`;
    });
    return svgElement("path", { class: `line ${name}`, d: pieces.join("") });
  };
  const box = { viewBox: `0 0 100 ${TREND_BOTTOM}`, preserveAspectRatio: "none", height: TREND_BOTTOM };
  const marks = [svgElement("svg", box, ...LATENCY_LINES.toReversed().map(line))];
  return { scale, marks, caption: LATENCY_LINES.map((name) => element("span", { class: `key ${name}` }, name)) };
}

class Trend {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    listenToCharts(byId("plots"));
  }

  /** @param {Report} report */
  draw({ live: { trend, start_ns, covered_ns, end_unix_ms } }) {
    const { chosen, spans } = this.page;
    byId("trend").hidden = !trend;
    if (!trend) return;
    // The old plots stay until those of a newly chosen span arrive, so that the page does not jump.
    const isStale = trend.key !== chosen;
    const wanted = spans.get(chosen)?.name ?? "the chosen span";
    byId("plots").classList.toggle("stale", isStale);
    patch(byId("trend-status"), [isolated(trend.name), isStale ? ` is plotted until the process sends ${wanted}` : ""]);

    const whole = sum(trend.steps.map((step) => step.length_ns)) || 1;
    const first = trend.steps[0].start_ns;
    const clockAt = (ns) => formatClock(end_unix_ms + (first + ns - start_ns - covered_ns) / 1e6);
    const calls = trend.has_latency ? "Calls" : "Entries";
    const errors = trend.has_latency ? "Failed calls" : "Errors";
    const steps = trend.steps.map((step) => {
      const [from, to] = [step.start_ns - first, step.start_ns - first + step.length_ns];
      const facts = [
        [calls, formatCount(step.calls)],
        ["Rate", formatRate(perSecond(step.calls, step.length_ns))],
        ...LATENCY_LINES.map((name) => [name, formatTime(step[`${name}_ns`])]),
        [errors, formatCount(step.errors)],
      ];
      const tip = { title: `${clockAt(from)} to ${clockAt(to)}`, facts };
      return { ...step, left: (from / whole) * 100, width: (step.length_ns / whole) * 100, tip };
    });
    const plots = [
      [calls, plotRate(steps, "calls")],
      [trend.has_latency ? "Latency" : "Host time of an entry", plotLatency(steps)],
      [errors, plotRate(steps, "errors")],
    ];
    patch(byId("plots"), plots.map(([title, plot]) => this.drawPlot(title, plot, steps, [clockAt(0), clockAt(whole)])));
  }

  /**
   * @param {string} title
   * @param {{scale: Scale, marks: SVGElement[], caption: (Node | string)[]}} plot
   * @param {PlacedStep[]} steps
   * @param {[string, string]} ends The times of day at which the axis begins and ends.
   * @returns {HTMLElement}
   */
  drawPlot(title, { scale, marks, caption }, steps, [from, to]) {
    const level = (y, kind) => svgElement("line", { x1: 0, x2: "100%", y1: y, y2: y, class: kind });
    const tick = ([value, label]) => [
      level(scale.yOf(value), "grid"),
      svgElement("text", { x: -6, y: scale.yOf(value) + 4, "text-anchor": "end" }, label),
    ];
    const column = ({ start_ns, left, width, tip }) =>
      ({ place: { "data-key": start_ns, x: `${left}%`, width: `${width}%`, y: TREND_TOP, height: TREND_BOTTOM - TREND_TOP }, tip });
    const chart = svgElement(
      "svg",
      { role: "group", "aria-label": `${title}, from ${from} to ${to}`, height: TREND_BOTTOM + 20 },
      svgElement("g", {}, ...scale.ticks.flatMap(tick), level(TREND_BOTTOM, "axis")),
      svgElement("g", {}, ...marks),
      chartColumns(steps.map(column)),
      svgElement("text", { x: 0, y: TREND_BOTTOM + 16 }, from),
      svgElement("text", { x: "100%", y: TREND_BOTTOM + 16, "text-anchor": "end" }, to),
    );
    return element("figure", {}, element("figcaption", {}, element("h3", {}, title), element("span", {}, ...caption)), chart);
  }
}
