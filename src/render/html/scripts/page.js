// Puts the page together. What the page shows depends on two things: the report, which is the data,
// and the view, which is what the reader has chosen. Every section is drawn again when either
// changes.

/**
 * One part of the page. It has a `section` element in `page.html`, which it hides when it has
 * nothing to show, and is listed in `Page.sections`.
 *
 * Its `draw` runs again at each refresh and at each change of the view. It should build elements
 * with `element`, which keeps names as text, and put them in with `patch`, which keeps the reader's
 * place. It should store the reader's choices with `page.view.set`.
 * @typedef {{draw: (report: Report) => void}} Section
 */

/** About how wide the inside of a section is on an upright sheet of A4 or Letter, in pixels. */
const PRINTED_WIDTH = 670;

class Page {
  /** @param {Report} report */
  constructor(report) {
    this.view = new View(() => this.draw());
    /** Matches the screens for which `page.css` has the layout for a phone. */
    this.phone = matchMedia("(max-width: 640px)");
    /**
     * Matches the screens on which a table has no room for two columns of names before its figures.
     */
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
    /**
     * While this is set, the sections draw all their rows, since paper cannot be paged or scrolled.
     */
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
    /**
     * The span that counts as chosen until the reader chooses one. It stays the same when another
     * span overtakes it.
     */
    this.firstSpan ??= report.live?.trend?.key ?? report.spans[0]?.key ?? null;
  }

  /** @returns {?string} The key of the chosen span, which the report may lack, or `NO_SPAN`. */
  get chosen() {
    return this.view.get("span")?.match(/^[0-9a-f]{1,16}$/)?.[0] ?? this.firstSpan;
  }

  /**
   * @param {?string} span The key of the span to choose. With null, the chosen span stays.
   * @param {Changes} [others] Other settings to change in the same step.
   * @param {?string} [run]
   */
  choose(span, others = {}, run = null) {
    this.view.set({ ...(span && { span, ...this.tables.spans.turnTo(span) }), ...others }, run);
  }

  /**
   * @param {HTMLElement} part An element that is as wide as its section.
   * @returns {number} The width to draw it for. Its own width will not do for printing, since it
   *   still has its width on the screen when printing begins.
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
