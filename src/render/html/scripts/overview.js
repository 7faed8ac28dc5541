// The top of the live page: whether the service is healthy now, and the figures of its outermost calls.

/**
 * A span counts as failing if over this share of its calls fail. The Prometheus alert `SpanFails`
 * uses the same share.
 */
const FAILING_SHARE = 0.05;

/** @type {(span: Outermost) => boolean} */
const isFailing = ({ calls, failed }) => failed > calls * FAILING_SHARE;

/**
 * @param {Report} report
 * @returns {{tone: "bad" | "good" | "idle", text: string}}
 */
function judgeHealth({ stuck, live: { outermost, failed_inside } }) {
  const failing = outermost.filter(isFailing).map(({ name, calls, failed }) => `${formatShare(Math.min(failed, calls), calls)} of the calls of ${name} failed`);
  const troubles = [...(stuck.length > 0 ? ["Some calls are stuck"] : []), ...failing];
  if (troubles.length > 0) return { tone: "bad", text: `${troubles.join(". ")}.` };
  const inside = failed_inside > 0 ? ` ${formatCounted(failed_inside, "call")} of inner spans failed.` : "";
  if (outermost.every(({ calls }) => calls === 0)) return { tone: "idle", text: `No call of these spans has ended in this time.${inside}` };
  const failures = outermost.some(({ failed }) => failed > 0) ? "few outermost calls" : "no outermost call";
  return { tone: "good", text: `Nothing is stuck, and ${failures} failed.${inside}` };
}

class Overview {
  /** @param {Page} page */
  constructor(page) {
    byId("outermost").addEventListener("click", ({ target }) => {
      const span = target.closest("button")?.dataset.span;
      if (!span) return;
      page.choose(span);
      byId("trend").scrollIntoView({ block: "nearest" });
    });
  }

  /** @param {Report} report */
  draw(report) {
    const { outermost, covered_ns } = report.live;
    byId("overview").hidden = outermost.length === 0;
    const { tone, text } = judgeHealth(report);
    byId("health").dataset.tone = tone;
    patch(byId("health"), [isolated(text)]);
    patch(byId("outermost"), outermost.map((span) => this.drawSpan(span, covered_ns)));
  }

  /**
   * @param {Outermost} span
   * @param {number} covered_ns
   * @returns {HTMLElement}
   */
  drawSpan(span, covered_ns) {
    const { name, calls, failed, p99_ns, in_flight, stuck, oldest_ns } = span;
    const tile = (title, value, remark, isBad = false) =>
      element("div", { class: isBad ? "bad" : null }, element("dt", {}, title), element("dd", {}, element("b", {}, value), element("span", {}, remark)));
    const flight = stuck > 0 ? `${formatCount(stuck)} stuck` : in_flight > 0 ? `oldest ${formatTime(oldest_ns)}` : "";
    const tiles = [
      tile("Rate", formatRate(perSecond(calls, covered_ns)), formatCounted(calls, "call")),
      tile("Failed", calls > 0 ? formatShare(Math.min(failed, calls), calls) : "–", formatCounted(failed, "call"), isFailing(span)),
      tile("p99 latency", calls > 0 ? formatTime(p99_ns) : "–", ""),
      tile("In flight", formatCount(in_flight), flight, stuck > 0),
    ];
    const button = element("button", { type: "button", "data-span": span.span, title: "Plot it over time" }, isolated(name));
    return element("li", { "data-key": name }, button, element("dl", {}, ...tiles));
  }
}
