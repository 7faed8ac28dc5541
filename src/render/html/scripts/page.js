// Puts the page together. What it shows follows from two things, the report and the view, and every
// section is drawn again when either changes.

/**
 * To add a section, give it a `<section>` in `page.html` and a place in `Page.sections`. Its `draw`
 * may run at any time, so it changes the document with `patch`, and keeps what the reader has chosen
 * in `page.view`. It hides its `<section>` when it has nothing to show.
 * @typedef {{draw: (report: Report) => void}} Section
 */

/** About how wide the inside of a section is on an upright sheet of A4 or Letter, in pixels. */
const PRINTED_WIDTH = 670;

class Page {
  /** @param {Report} report */
  constructor(report) {
    this.view = new View(() => this.draw());
    /** It matches where `page.css` lays the page out for a phone. */
    this.phone = matchMedia("(max-width: 640px)");
    /** It matches where a table has no room for two columns of names before its figures. */
    this.narrow = matchMedia("(max-width: 800px)");
    for (const screen of [this.phone, this.narrow]) screen.addEventListener("change", () => this.draw());
    this.take(report);
    this.tables = new Tables(this);
    this.card = new Card(this);
    /** @type {Section[]} */
    this.sections = [
      new Theme(this),
      new Header(this),
      ...(report.live ? [new Live(this), new Overview(this), new Trend(this)] : []),
      new SlowCalls(this),
      new FlameGraph(this),
      this.tables,
      this.card,
      new HeatMap(this),
      new Contents(this),
    ];
    /** While it is, the sections leave nothing for another page or for a scroll. */
    this.isPrinting = false;
    for (const type of ["beforeprint", "afterprint"]) {
      addEventListener(type, () => {
        this.isPrinting = type === "beforeprint";
        this.draw();
      });
    }
  }

  /** @param {Report} report It is shown from the next `draw` on. */
  take(report) {
    this.report = report;
    /** @type {Map<string, Span>} */
    this.spans = new Map(report.spans.map((span) => [span.key, span]));
    /** It stands in for a choice, and stays when another span overtakes it. */
    this.firstSpan ??= report.live?.trend?.key ?? report.spans[0]?.key ?? null;
  }

  /** @returns {?string} The key of the chosen span, which the report may lack, or `NO_SPAN`. */
  get chosen() {
    return this.view.get("span")?.match(/^[0-9a-f]{1,16}$/)?.[0] ?? this.firstSpan;
  }

  /**
   * @param {?string} span With null, the choice stays.
   * @param {Changes} [others] What changes with it, in the same step.
   * @param {?string} [run]
   */
  choose(span, others = {}, run = null) {
    this.view.set({ ...(span && { span, ...this.tables.spans.turnTo(span) }), ...others }, run);
  }

  /**
   * @param {HTMLElement} part One that is as wide as its section.
   * @returns {number} The width to draw it for. When printing begins, it still has its width on the screen.
   */
  widthOf(part) {
    return this.isPrinting ? PRINTED_WIDTH : part.clientWidth;
  }

  draw() {
    keepingPlace(() => this.sections.forEach((section) => section.draw(this.report)));
    tooltip.refresh();
  }
}

new Page(JSON.parse(byId("data").textContent)).draw();
