// A section that has a table. The table can be sorted and filtered, and is shown a page at a time.
// A click on a row that is about a span chooses that span.

class TableSection {
  /**
   * @param {Page} page
   * @param {{id: string, title: string}} table
   * @param {string} [noun] The word for a row, such as "span". If it is given, even a short table
   *   has a filter.
   */
  constructor(page, { id, title }, noun) {
    Object.assign(this, { page, id, noun });
    /** @type {Row[]} The rows that match the filter, in order. */
    this.rows = [];
    /**
     * The index in `rows` of the row that was last chosen. It is needed since several rows may have
     * the same span.
     */
    this.chosenAt = -1;
    this.arranged = remembering(arranged);
    this.sorted = remembering(sortedRows);
    this.filtered = remembering((rows, query) => {
      const matches = matcher(query);
      return query === "" ? rows : rows.filter((row) => matches(this.textOf(row)));
    });

    const label = `Filter ${title.toLowerCase()}`;
    const input = element("input", { id: `${id}-search`, type: "search", placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: false });
    this.pager = new Pager(title, page.view, `${id}.page`);
    this.search = new SearchBox(input, page.view, `${id}.find`, this.pager.turnTo(0));
    this.status = element("span", { id: `${id}-status`, class: "status", role: "status" });
    this.head = element("tr", { id: `${id}-head` });
    this.body = element("tbody", { id: `${id}-body` });
    this.help = element("p", { id: `${id}-help`, class: "help" });
    const table = element("table", { class: "figures", "aria-label": title }, element("thead", {}, this.head), this.body);
    this.scroller = element("div", { class: "scroller" }, table);
    this.element = element(
      "section",
      { id, class: "card", "aria-label": title, "data-key": id },
      element("div", { class: "heading" }, element("h2", {}, title), this.status, input),
      this.scroller,
      element("div", { class: "foot" }, this.help, this.pager.element),
    );

    this.head.addEventListener("click", ({ target }) => target.matches("button") && this.sortBy(target.parentNode.cellIndex));
    this.head.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && this.uncover(target.parentNode));
    this.body.addEventListener("click", (event) => this.onClick(event));
    this.body.addEventListener("keydown", (event) => this.onKey(event));
  }

  /**
   * @param {Row} row
   * @returns {string} The text in which the filter looks.
   */
  textOf({ span, cells, whole }) {
    const words = cells.filter((cell) => cell.length === 1).map(([text]) => text);
    const { name, target } = this.page.spans.get(span) ?? {};
    // A span is also found by its target. A kernel is found by its span's name and labels instead,
    // as in the flame graph.
    return [...words, whole, this.table.columns[0].names_spans ? target : name].join(" ");
  }

  /**
   * Scrolls sideways until all of a heading is visible. The browser would leave it under the first
   * column, which does not scroll.
   * @param {HTMLTableCellElement} heading
   */
  uncover(heading) {
    if (heading.cellIndex === 0) return;
    const [own, first, all] = [heading, this.head.firstChild, this.scroller].map((part) => part.getBoundingClientRect());
    if (own.left < first.right) this.scroller.scrollLeft -= Math.ceil(first.right - own.left);
    else if (own.right > all.right) this.scroller.scrollLeft += Math.ceil(own.right - all.right);
  }

  /** @param {number} column */
  sortBy(column) {
    const descending = this.order?.column === column ? !this.order.descending : hasNumbers(this.table, column);
    const setting = (descending ? "-" : "") + this.table.columns[column].title;
    this.page.view.set({ [`${this.id}.sort`]: setting, ...this.pager.turnTo(0) });
  }

  /**
   * @param {string} span
   * @returns {Changes} The changes that turn to the page which has the span's row. There are none
   *   if the filter hides that row.
   */
  turnTo(span) {
    const at = this.rows.findIndex((row) => row.span === span);
    return at < 0 ? {} : this.pager.turnTo(at);
  }

  /**
   * @param {number} at
   * @param {?string} [run]
   */
  choose(at, run) {
    this.chosenAt = at;
    this.page.choose(this.rows[at].span, this.pager.turnTo(at), run);
    this.body.rows[at - this.pager.first].querySelector("button")?.focus();
  }

  /** @param {MouseEvent} event */
  onClick({ target, detail: clicks }) {
    const row = target.closest("tr");
    const isCopying = clicks > 0 && !getSelection().isCollapsed && row?.contains(getSelection().anchorNode);
    if (!row?.querySelector("button") || isCopying) return;
    this.choose(this.pager.first + row.sectionRowIndex);
    this.page.card.reveal();
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const at = this.pager.first + event.target.closest("tr").sectionRowIndex;
    const to = {
      ArrowUp: at - 1,
      ArrowDown: at + 1,
      PageUp: at - PAGE_ROWS,
      PageDown: at + PAGE_ROWS,
      Home: 0,
      End: Infinity,
    }[event.key];
    if (to === undefined || hasModifier(event)) return;
    event.preventDefault();
    this.choose(clamp(to, 0, this.rows.length - 1), `${this.id}.keys`);
  }

  /** @param {Table} given */
  draw(given) {
    const table = this.arranged(given, this.page.phone.matches, this.page.narrow.matches);
    const [sort, query] = [this.page.view.get(`${this.id}.sort`), this.search.draw()];
    this.table = table;
    this.order = orderOf(table, sort) ?? table.order;
    this.rows = this.filtered(this.sorted(table, sort), query);

    const { input } = this.search;
    input.hidden = !this.noun && !table.share && table.rows.length <= PAGE_ROWS && query === "" && input !== document.activeElement;
    patch(this.status, [input.hidden ? "" : this.describeRows(query)]);
    patch(this.head, table.columns.map((_, column) => this.drawHeading(column)));

    const onPage = this.pager.draw(this.rows);
    const shown = this.page.isPrinting ? this.rows : onPage;
    // The whole body is one stop for the Tab key, so that the keyboard can get past a long table.
    const ofChosen = shown.filter(({ span }) => span === this.page.chosen);
    const tabStop = ofChosen.find((row) => row === this.rows[this.chosenAt]) ?? ofChosen[0] ?? shown.find(({ span }) => span);
    const nothing = element("td", { colspan: table.columns.length, class: "empty" }, `No ${this.noun ?? "row"} matches.`);
    patch(this.body, shown.length > 0 ? shown.map((row) => this.drawRow(row, row === tabStop)) : [element("tr", {}, nothing)]);
    patch(this.help, withCode(this.footnotes(shown).join(" ")));
  }

  /**
   * @param {string} query
   * @returns {string} How many rows there are, or what the filter has found among them.
   */
  describeRows(query) {
    const { rows, columns, share, left_out = 0 } = this.table;
    const counted = (count) => formatCounted(count, this.noun ?? "row");
    if (query === "") return left_out > 0 ? `${formatCount(rows.length)} of ${counted(rows.length + left_out)}` : counted(rows.length);

    const clauses = [`${formatCount(this.rows.length)} of ${counted(rows.length)}`];
    const column = columns.findIndex(({ title }) => title === share?.title);
    if (column >= 0 && this.rows.length > 0) {
      clauses.push(`${formatShare(sum(this.rows.map(({ cells }) => cells[column][1] ?? 0)), 1)} of ${share.of}`);
    }
    if (left_out > 0) clauses.push(`and ${formatCount(left_out)} more ${left_out === 1 ? "was" : "were"} not searched`);
    return clauses.join(", ");
  }

  /**
   * @param {Row[]} shown
   * @returns {string[]}
   */
  footnotes(shown) {
    const hasLatency = shown.some(({ span }) => this.kindOf(span));
    const hasStars = shown.some(({ cells }) => cells.some(([, , caveat]) => caveat));
    return [
      hasLatency && "For an async span or a wait, Mean, p50, p99 and Max are the latency of a call.",
      hasStars && this.page.report.partly_timed_note,
      ...(this.table.footnotes ?? []),
    ].filter(Boolean);
  }

  /**
   * @param {?string} key The key of a span.
   * @returns {?string} "async" or "wait", for a tag beside the name. Only the table of spans has
   *   these tags, since only it mixes such spans with others.
   */
  kindOf(key) {
    return this.id === "spans" ? this.page.spans.get(key).kind : null;
  }

  /**
   * @param {number} column
   * @returns {HTMLElement}
   */
  drawHeading(column) {
    const { title, meaning, names_spans } = this.table.columns[column];
    const direction = this.order?.column !== column ? null : this.order.descending ? "descending" : "ascending";
    const button = element("button", { type: "button", title: meaning }, title);
    return element("th", { scope: "col", class: names_spans ? "names" : null, "aria-sort": direction, "data-key": title }, button);
  }

  /**
   * @param {Row} row
   * @param {boolean} isTabStop
   * @returns {HTMLElement}
   */
  drawRow({ span, whole, cells: [[name], ...others] }, isTabStop) {
    const drawCell = ([text, , caveat], at) => {
      const star = caveat ? [element("abbr", { title: caveat }, "*")] : [];
      const { title, names_spans } = this.table.columns[at + 1];
      return element("td", { class: names_spans ? "names" : null, "data-key": title }, isolated(text), ...star);
    };
    const heading = element("th", { scope: "row", title: whole ?? null }, span ? this.drawChooser(span, name, isTabStop) : isolated(name));
    return element("tr", { "data-key": this.table.columns[0].names_spans ? span : `${span} ${name}` }, heading, ...others.map(drawCell));
  }

  /**
   * @param {string} key The key of a span.
   * @param {string} name The name of the span, or of a kernel that it launched.
   * @param {boolean} isTabStop
   * @returns {HTMLElement}
   */
  drawChooser(key, name, isTabStop) {
    const isSpan = this.table.columns[0].names_spans;
    const kind = this.kindOf(key);
    const label = isSpan ? (this.page.spans.get(key)?.short_name ?? name) : name;
    const attributes = {
      type: "button",
      tabindex: isTabStop ? 0 : -1,
      title: isSpan ? name : null,
      style: `--hue: ${hueOf(name)}`,
      "aria-controls": "card",
      "aria-current": key === this.page.chosen || null,
    };
    return element("button", attributes, isolated(label), ...(kind ? [element("span", { class: "tag" }, kind)] : []));
  }
}

/**
 * Holds the section of the table of spans, which always exists, and a section for each other table.
 */
class Tables {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    this.spans = new TableSection(page, { id: "spans", title: "Spans" }, "span");
    byId("split").prepend(this.spans.element);
    /** @type {Map<string, TableSection>} */
    this.others = new Map();
  }

  /** @param {Report} report */
  draw({ span_table, tables }) {
    this.spans.element.hidden = !span_table;
    if (span_table) this.spans.draw(span_table);
    const sections = tables.map((table) => {
      if (!this.others.has(table.id)) this.others.set(table.id, new TableSection(this.page, table));
      this.others.get(table.id).draw(table);
      return this.others.get(table.id).element;
    });
    patch(byId("tables"), sections);
  }
}
