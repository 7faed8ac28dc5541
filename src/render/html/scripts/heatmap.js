// The heat map, which has a row for each span and a column for each rank. If there are more ranks
// than columns that fit, a cell stands for several ranks. It shows the slowest of them, since a
// mean would hide a straggler.

/** The colour scale. A ratio to the median gets the first step whose `below` is greater than it. */
const HEAT_STEPS = [
  { below: 0.5, kind: "cool-2" },
  { below: 0.8, kind: "cool-1" },
  { below: 1.2, kind: "even" },
  { below: 1.5, kind: "hot-1" },
  { below: 2, kind: "hot-2" },
  { below: 3, kind: "hot-3" },
  { below: Infinity, kind: "hot-4" },
];

/**
 * @param {HeatRow} row
 * @param {[number, number]} range The first rank, and the rank after the last.
 * @returns {?{rank: number, ns: number, ratio: number}} The slowest of those ranks, or null if none
 *   of them measured the span.
 */
function slowestRank({ times, median }, [from, to]) {
  let rank = from;
  for (let at = from; at < to; at++) if ((times[at] ?? -1) > (times[rank] ?? -1)) rank = at;
  const ns = times[rank];
  return ns === null ? null : { rank, ns, ratio: ns === median ? 1 : ns / median };
}

/**
 * @param {number} ratio
 * @returns {string} The CSS class that gives this ratio its colour.
 */
function heatOf(ratio) {
  return (HEAT_STEPS.find(({ below }) => ratio < below) ?? HEAT_STEPS.at(-1)).kind;
}

/**
 * @param {{ns: number, ratio: number}} slowest
 * @param {number} cellWidth
 * @returns {string} The most exact figure that fits in a cell.
 */
function figureOf({ ns, ratio }, cellWidth) {
  if (cellWidth >= TIME_CELL) return formatTime(ns);
  if (cellWidth < RATIO_CELL) return "";
  if (ratio >= 99.5) return "99+";
  return ratio >= 9.95 ? `${formatFixed(ratio, 0)}×` : formatRatio(ratio);
}

class HeatMap {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    this.grid = byId("heat");
    this.clocks = new Switch(byId("ranks-clock"), (clock) => page.view.set({ "ranks.clock": clock }));
    /** The cell that has the keyboard's focus. */
    this.active = { row: 0, column: 0 };
    const step = ({ kind, below }) =>
      element("li", { class: kind }, element("span", {}, below === Infinity ? "" : `${below}×`));
    byId("legend").append(...HEAT_STEPS.map(step));
    this.listen();
  }

  listen() {
    const placeOf = (target) =>
      target.matches(".cell") ? { row: target.parentNode.sectionRowIndex, column: target.cellIndex - 1 } : null;
    this.grid.addEventListener("click", ({ target }) => {
      if (!placeOf(target)) return;
      this.open(placeOf(target));
      // A tap shows the cell's figures, so the cell has to stay in sight.
      if (!tooltip.isTouch) this.page.card.reveal();
    });
    tooltip.follow(this.grid, (target) => placeOf(target) && this.describe(placeOf(target)));
    this.grid.addEventListener("keydown", (event) => this.onKey(event));
    this.grid.addEventListener("focus", () => this.grid.matches(":focus-visible") && this.point(this.active));
    byId("ranks-all").addEventListener("click", () => {
      this.page.view.set({ ranks: null });
      this.grid.focus();
    });
    onResize(this.grid, () => this.page.draw());
  }

  /**
   * Chooses a cell's span. If the cell stands for several ranks, the map zooms in on them.
   * @param {{row: number, column: number}} place
   */
  open(place) {
    const [row, [from, to]] = [this.rows[place.row], this.columns[place.column]];
    const rank = slowestRank(row, [from, to])?.rank ?? from;
    this.page.choose(row.span, to - from > 1 ? { ranks: `${from}-${to - 1}` } : {});
    this.moveTo({ row: place.row, column: this.columns.findIndex(([, end]) => rank < end) });
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (hasModifier(event)) return;
    const { row, column } = this.active;
    const move = {
      ArrowUp: { row: row - 1 },
      ArrowDown: { row: row + 1 },
      ArrowLeft: { column: column - 1 },
      ArrowRight: { column: column + 1 },
      Home: { column: 0 },
      End: { column: Infinity },
    }[event.key];
    if (event.key === "Enter" || event.key === " ") this.open(this.active);
    else if (event.key === "Escape") this.page.view.set({ ranks: null });
    else if (!move) return;
    event.preventDefault();
    this.point({ ...this.active, ...move });
  }

  /**
   * Moves the keyboard to a cell, and shows its tooltip.
   * @param {{row: number, column: number}} place
   */
  point(place) {
    tooltip.showAt(this.moveTo(place), () => this.describe(this.active));
  }

  /**
   * @param {{row: number, column: number}} place
   * @returns {HTMLElement} The cell nearest to that position, which is now the active cell.
   */
  moveTo({ row, column }) {
    this.active = { row: clamp(row, 0, this.rows.length - 1), column: clamp(column, 0, this.columns.length - 1) };
    this.grid.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    const cell = this.grid.tBodies[0].rows[this.active.row].cells[this.active.column + 1];
    filled(cell, { id: `cell-${this.active.row}-${this.active.column}`, "aria-selected": true }, []);
    this.grid.setAttribute("aria-activedescendant", cell.id);
    return cell;
  }

  /**
   * @param {[number, number]} range
   * @returns {string}
   */
  nameOf([from, to]) {
    return to - from === 1 ? this.ranks[from] : `${this.ranks[from]} to ${this.ranks[to - 1]}`;
  }

  /** @param {Report} report */
  draw({ heat, spans }) {
    const { view } = this.page;
    const clocks = CLOCKS.filter((clock) => heat[clock]?.length > 0);
    byId("ranks").hidden = clocks.length === 0;
    if (clocks.length === 0) return;
    this.clock = this.clocks.drawClocks(clocks, view.get("ranks.clock") ?? heat.opens_on);
    [this.ranks, this.rows] = [heat.ranks, heat[this.clock]];
    const [first, last] = view.get("ranks")?.match(/^(\d+)-(\d+)$/)?.slice(1).map(Number) ?? [];
    this.range = first <= last && last < this.ranks.length ? [first, last + 1] : [0, this.ranks.length];
    this.drawGrid();
    this.drawWords(spans.length);
  }

  drawGrid() {
    const width = Math.max(this.page.widthOf(this.grid), 1);
    this.layout = layOutHeat(width, this.range);
    const { nameWidth, summaries, columns, cellWidth } = this.layout;
    this.columns = columns;

    // The widths are percentages, so that the columns also fit a printed page that is not as wide
    // as expected.
    const sized = (pixels) => element("col", { style: `width: ${(pixels / width) * 100}%` });
    const rankColumns = element("col", { span: columns.length });
    this.grid.classList.toggle("tight", cellWidth < TIME_CELL);
    this.grid.classList.toggle("dense", cellWidth < RATIO_CELL);
    patch(this.grid, [
      element("colgroup", {}, sized(nameWidth), rankColumns, ...summaries.map(([, pixels]) => sized(pixels))),
      element("thead", {}, this.drawHeadings()),
      element("tbody", {}, ...this.rows.map((row) => this.drawRow(row))),
    ]);
    this.moveTo(this.active);
  }

  /** @returns {HTMLElement} */
  drawHeadings() {
    const { summaries, columns, cellWidth } = this.layout;
    const last = this.ranks[this.range[1] - 1];
    const widthOf = (text) => 10 + 7 * Math.min(text.length, 16);
    // Where "rank 7" is too wide for a cell, the word goes in the corner and only the number over the cell.
    const isNumbered = widthOf(last) > cellWidth && this.ranks.every((name) => name.startsWith("rank "));
    const shortened = (name) => (isNumbered ? name.slice("rank ".length) : name);

    const heading = (text, attributes) => element("th", { scope: "col", ...attributes }, text);
    const head = element("tr", {}, heading("Span", { class: isNumbered ? "corner" : null }));
    // A heading spans as many columns as its text needs.
    const stride = Math.ceil(widthOf(shortened(last)) / cellWidth);
    for (let at = 0; at < columns.length; at += stride) {
      const spanned = columns.slice(at, at + stride);
      const [from, to] = [spanned[0][0], spanned.at(-1)[1]];
      const text = spanned.length === stride || at === 0 ? shortened(this.ranks[from]) : "";
      const kind = stride === 1 && to - from === 1 ? "rank" : "ranks";
      head.append(heading(isolated(text), { colspan: spanned.length, "aria-label": this.nameOf([from, to]), class: kind }));
    }
    head.append(...summaries.map(([title]) => heading(title, { class: title.toLowerCase() })));
    return head;
  }

  /** @param {number} spans How many spans the report has. */
  drawWords(spans) {
    const [[from, to], perCell] = [this.range, this.columns[0][1] - this.columns[0][0]];
    const narrowed = to - from < this.ranks.length;
    byId("ranks-all").hidden = !narrowed;
    patch(byId("ranks-status"), [narrowed ? this.nameOf(this.range) : formatCounted(this.ranks.length, "rank")]);
    const sentences = [
      `Each rank's ${CLOCK_NAMES[this.clock]} time against the span's median.`,
      this.rows.some((row) => row.is_estimated) && "Where a rank timed only some entries, its time is scaled up to all.",
      perCell > 1 && `A cell shows the slowest of ${formatCount(perCell)} ranks: click it to see each.`,
      this.rows.some(({ times }) => times.includes(null)) && "An empty cell was not measured.",
      this.rows.length < spans && `It shows ${this.rows.length} of ${formatCount(spans)} spans.`,
    ];
    patch(byId("ranks-help"), [sentences.filter(Boolean).join(" ")]);
  }

  /**
   * @param {HeatRow} row
   * @returns {HTMLElement}
   */
  drawRow(row) {
    const { summaries, cellWidth } = this.layout;
    const median = formatTime(row.median);
    // A ratio says little without its median, so that goes under the name if it has no column.
    const underName = cellWidth < TIME_CELL && !summaries.includes(MEDIAN) ? median : null;
    const attributes = { scope: "row", title: row.name, class: row.has_straggler ? "named" : null, "data-median": underName };
    const line = element("tr", {}, element("th", attributes, isolated(row.short_name)));
    for (const range of this.columns) {
      const slowest = slowestRank(row, range);
      if (!slowest) {
        line.append(element("td", { class: "cell absent", "aria-label": `${this.nameOf(range)}: not measured` }));
        continue;
      }
      const [time, ratio] = [formatTime(slowest.ns), formatRatio(slowest.ratio)];
      const label = `${this.ranks[slowest.rank]}: ${time}, ${ratio} the median`;
      const text = figureOf(slowest, cellWidth);
      line.append(element("td", { class: `cell ${heatOf(slowest.ratio)}`, "aria-label": label }, text));
    }
    if (summaries.includes(MEDIAN)) line.append(element("td", { class: "median" }, median));
    if (summaries.includes(SLOWEST)) {
      const { rank, ratio } = slowestRank(row, [0, this.ranks.length]);
      // If the ranks are about equal, which is slowest is chance. Naming it would mislead the
      // reader.
      const text = formatRatio(ratio);
      const verdict = heatOf(ratio) === "even" ? [text] : [element("b", {}, text), " ", isolated(this.ranks[rank])];
      line.append(element("td", { class: "slowest" }, ...verdict));
    }
    return line;
  }

  /**
   * @param {{row: number, column: number}} place
   * @returns {Tip}
   */
  describe(place) {
    const [row, range] = [this.rows[place.row], this.columns[place.column]];
    const slowest = slowestRank(row, range);
    const several = range[1] - range[0] > 1;
    const facts = [
      [several ? "Processes" : "Process", this.nameOf(range)],
      ["Slowest", several && slowest ? this.ranks[slowest.rank] : ""],
      [`${CLOCK_TITLES[this.clock]} time${row.is_estimated ? ", estimated" : ""}`, slowest ? formatTime(slowest.ns) : "not measured"],
      ["Median", formatTime(row.median)],
      ["Ratio", slowest ? formatRatio(slowest.ratio) : ""],
    ];
    return { title: row.name, facts };
  }
}
