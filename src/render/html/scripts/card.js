// The card, which is the panel that describes the chosen span. It has some sentences, the span's
// kernels, and a histogram of each of its distributions.

/**
 * @param {Distribution} distribution
 * @returns {HTMLElement}
 */
function drawDistribution(distribution) {
  const { title, count, zero_count, buckets } = distribution;
  const zeros = zero_count > 0 ? `, ${formatCount(zero_count)} of them 0 s` : "";
  const caption = element("figcaption", {}, element("h3", {}, title), element("span", {}, formatCounted(count, "value") + zeros));
  const facts = ["min", "p50", "mean", "p99", "max"].map((name) => [name, formatTime(distribution[`${name}_ns`])]);
  const chart = buckets.length > 0 ? [drawHistogram(distribution)] : [];
  return element("figure", { "data-key": title }, caption, ...chart, factList(facts));
}

/**
 * @param {Fact[]} kernels
 * @returns {HTMLElement}
 */
function drawLaunched(kernels) {
  const caption = element("figcaption", {}, element("h3", {}, "Kernels"), element("span", {}, "launched directly"));
  const isolatedNames = kernels.map(([name, time]) => [isolated(name), time]);
  return element("figure", { class: "launched", "data-key": "launched" }, caption, factList(isolatedNames));
}

class Card {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    this.element = byId("card");
    listenToCharts(this.element);
  }

  /** Scrolls the page, if the card's first distribution is out of sight. */
  reveal() {
    const { top, bottom } = (this.element.querySelector("figure") ?? this.element).getBoundingClientRect();
    if (top < 0 || bottom > innerHeight) this.element.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {Report} report
   * @returns {Pick<Span, "name" | "target" | "lines" | "distributions">} What to show for a chosen
   *   span that the report does not have.
   */
  standIn({ live, tree }) {
    const { chosen } = this.page;
    if (chosen === NO_SPAN) {
      const line =
        this.page.view.get("flame.clock") === "idle" ?
          "This idle time belongs to no span. The launching thread was in none, or it had already launched the next work, or the cause is unknown."
        : "This work was launched outside any span, or its launch was not seen.";
      return { name: "(no span)", target: "", lines: [line], distributions: [] };
    }
    const name = live?.trend?.key === chosen ? live.trend.name : tree.find(({ span }) => span === chosen)?.span_name;
    const line =
      !name ? "The address names a span that is not in this report."
      : live ? "It recorded nothing in this time."
      : "It was left out of this report, as by --top or --filter.";
    return { name: name ?? "Unknown span", target: "", lines: [line], distributions: [] };
  }

  /** @param {Report} report */
  draw(report) {
    this.element.hidden = report.spans.length === 0 && this.page.chosen !== NO_SPAN;
    const { name, target, lines, distributions } = this.page.spans.get(this.page.chosen) ?? this.standIn(report);
    const kernels = report.launched[this.page.chosen];
    patch(this.element, [
      element("h2", { class: name.length > 80 ? "long" : null }, isolated(name)),
      element("p", { class: "target" }, isolated(target)),
      element("ul", {}, ...lines.map((line) => element("li", {}, isolated(line)))),
      element("div", { class: "charts" }, ...(kernels ? [drawLaunched(kernels)] : []), ...distributions.map(drawDistribution)),
    ]);
  }
}
