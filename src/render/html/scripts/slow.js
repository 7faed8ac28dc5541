// The calls that took much longer than usual. One of them can be open, and then shows its waterfall.

const UNFOLDED_CALLS = 3;

/**
 * @param {Table} parts
 * @returns {HTMLElement}
 */
function drawParts({ columns, rows }) {
  const heading = ({ title, meaning }) => element("th", { scope: "col", title: meaning }, title);
  const row = ({ cells: [[name], ...others] }) =>
    element("tr", {}, element("th", { scope: "row" }, isolated(name)), ...others.map(([text]) => element("td", {}, text)));
  const head = element("thead", {}, element("tr", {}, ...columns.map(heading)));
  const table = element("table", { class: "figures", "aria-label": "Parts" }, head, element("tbody", {}, ...rows.map(row)));
  return element("div", { class: "scroller" }, table);
}

/**
 * @param {SlowCall} call
 * @returns {HTMLElement}
 */
function drawLinks({ links, links_left_out }) {
  const items = links.map((link) => element("li", {}, isolated(link)));
  if (links_left_out > 0) items.push(element("li", {}, `${formatCount(links_left_out)} more`));
  return element("div", { class: "links" }, element("h3", {}, "It follows from"), element("ul", {}, ...items));
}

class SlowCalls {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    /** @type {?SlowCall} It is kept, so that it does not vanish under its reader when it leaves the live page's window. */
    this.open = null;
    byId("calls").addEventListener("click", ({ target, detail: clicks }) => {
      const button = target.closest("button");
      if (!button || (clicks > 0 && !getSelection().isCollapsed && button.contains(getSelection().anchorNode))) return;
      const { key } = button.parentNode.dataset;
      page.view.set({ call: key === this.open?.key ? null : key });
    });
    byId("slow-more").addEventListener("click", () => page.view.set({ calls: this.showsAll ? null : "all" }));
    listenToCharts(byId("calls"));
  }

  /** @param {Report} report */
  draw({ slow: { count, calls } }) {
    const { view, isPrinting } = this.page;
    const wanted = view.get("call");
    this.open = [...calls, this.open].find((call) => call?.key === wanted) ?? null;
    this.showsAll = view.get("calls") === "all";
    const shown = calls.filter((call, at) => at < UNFOLDED_CALLS || call === this.open || this.showsAll || isPrinting);
    const hasLeft = this.open !== null && !calls.includes(this.open);
    if (hasLeft) shown.unshift(this.open);

    byId("slow").hidden = shown.length === 0;
    const all = formatCounted(count, "stall");
    patch(byId("slow-status"), [calls.length < count ? `${calls.length} of ${all}` : all]);
    patch(byId("calls"), shown.map((call) => this.drawCall(call, hasLeft && call === this.open)));
    byId("slow-more").hidden = calls.length <= UNFOLDED_CALLS;
    patch(byId("slow-more"), [this.showsAll ? "Show fewer" : `Show all ${calls.length}`]);
  }

  /**
   * @param {SlowCall} call
   * @param {boolean} hasLeft
   * @returns {HTMLElement}
   */
  drawCall(call, hasLeft) {
    const [headline, ...clauses] = call.clauses;
    const isOpen = call === this.open;
    const button = element("button", { type: "button", "aria-expanded": isOpen }, isolated(headline));
    const reasons = element("ul", { class: "clauses" }, ...clauses.map((clause) => element("li", {}, isolated(clause))));
    return element("li", { "data-key": call.key }, button, reasons, ...(isOpen ? [this.drawInside(call, hasLeft)] : []));
  }

  /**
   * @param {SlowCall} call
   * @param {boolean} hasLeft
   * @returns {HTMLElement}
   */
  drawInside(call, hasLeft) {
    const beside = [call.parts && drawParts(call.parts), call.links.length + call.links_left_out > 0 && drawLinks(call)];
    const href = this.page.report.live
      ? `timeline.pftrace?call=${call.number}`
      : call.file && `data:application/octet-stream,${call.file.replace(/../g, "%$&")}`;
    const help = [
      href && element("a", { href, download: `slow-call-${call.number}.pftrace` }, "Download this call for Perfetto"),
      hasLeft && " It is no longer among the slow calls of this time, and stays until you close it.",
    ];
    return element(
      "div",
      { class: "inside" },
      drawWaterfall(call),
      element("div", { class: "beside" }, ...beside.filter(Boolean)),
      element("p", { class: "help" }, ...help.filter(Boolean)),
    );
  }
}
