// The flame graph. Only the rows in view are in the document, and siblings too narrow to see are
// drawn as one block, so the cost of drawing does not grow with the tree.

const FRAME_HEIGHT = 26;
const NARROWEST_FRAME = 4;

class FlameGraph {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    this.scroller = byId("flame-view");
    this.search = new SearchBox(byId("flame-search"), page.view, "flame.find");
    this.clocks = new Switch(byId("flame-clock"), (clock) => {
      page.view.set({ "flame.clock": clock, zoom: this.nodes[this.nearestOn(clock, this.zoomed)].key });
    });
    this.withRoot = remembering(withRoot);
    this.shapeOf = remembering(shapeOf);
    this.findMatches = remembering(findMatches);
    this.layOutFrames = remembering(layOutFrames);
    /**
     * The keys of the node that fills the graph's width, and of the node that has the keyboard's
     * focus.
     */
    this.keys = { zoomed: "", active: "" };
    this.leastRows = 0;
    this.listen();
  }

  listen() {
    const frameAt = (target) => {
      const box = target.closest(".frame");
      return box && this.rows[box.parentNode.dataset.key][box.dataset.place];
    };
    this.scroller.addEventListener("click", ({ target }) => frameAt(target) && this.open(frameAt(target).id));
    tooltip.follow(this.scroller, (target) => frameAt(target) && this.describe(frameAt(target)));
    this.scroller.addEventListener("keydown", (event) => this.onKey(event));
    this.scroller.addEventListener("focus", () => this.scroller.matches(":focus-visible") && this.moveTo(this.active));
    this.scroller.addEventListener("scroll", () => this.drawRows());
    byId("flame-search").addEventListener("keydown", (event) => this.onSearchKey(event));
    byId("crumbs").addEventListener("keydown", ({ key }) => {
      if (key !== "Escape") return;
      this.zoomOut();
      byId("crumbs").lastChild.focus();
    });
    byId("crumbs").addEventListener("click", ({ target }) => {
      if (!target.closest("button")) return;
      this.open(this.idOf(target.closest("button").dataset.key));
      byId("crumbs").lastChild.focus();
    });
    onResize(this.scroller, () => this.page.draw());
  }

  /**
   * @param {?string} key
   * @returns {number} The id of the node that has this key, or of the root if there is none.
   */
  idOf(key) {
    return Math.max(0, this.nodes.findIndex((node) => node.key === key));
  }

  /**
   * @param {Clock} clock
   * @param {number} id
   * @returns {number} The node, or else its nearest ancestor that has time on this clock.
   */
  nearestOn(clock, id) {
    return pathTo(this.nodes, id).findLast((at) => this.nodes[at].weights[clock] > 0) ?? 0;
  }

  /**
   * @param {number} id
   * @returns {boolean} Whether the node has a frame of its own at this zoom.
   */
  hasFrame(id) {
    return this.rows[pathTo(this.nodes, id).length - 1]?.some((frame) => frame.id === id && !frame.block) ?? false;
  }

  /**
   * @param {number} id
   * @returns {number[]} The node and its siblings, from left to right.
   */
  siblingsOf(id) {
    return id === 0 ? [0] : this.shape.children[this.nodes[id].parent];
  }

  /**
   * @param {number} id
   * @param {string} [run]
   */
  zoom(id, run) {
    this.page.view.set({ zoom: this.nodes[id].key }, run);
  }

  zoomOut() {
    this.zoom(this.nodes[this.zoomed].parent ?? 0);
  }

  /**
   * Zooms to a node, and chooses its span.
   * @param {number} id
   */
  open(id) {
    this.page.choose(this.nodes[id].span, { zoom: this.nodes[id].key });
  }

  /** @param {boolean} backwards */
  openMatch(backwards) {
    const { weights } = this.shape;
    const ids = [...this.matches.ids].sort((a, b) => weights[b] - weights[a] || a - b);
    if (backwards) ids.reverse();
    if (ids.length > 0) this.open(ids[(ids.indexOf(this.zoomed) + 1) % ids.length]);
  }

  /** @param {KeyboardEvent} event */
  onSearchKey(event) {
    if (event.key === "Enter") this.openMatch(event.shiftKey);
    if (event.key !== "Escape" || this.zoomed === 0) return;
    // A match may be very deep, so this zooms all the way out. The next Esc empties the box.
    event.preventDefault();
    this.zoom(0);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (hasModifier(event)) return;
    const { active } = this;
    const siblings = this.siblingsOf(active);
    const at = siblings.indexOf(active);
    const towardsZoomed = this.path.find((id) => this.nodes[id].parent === active);
    const moves = {
      ArrowUp: this.nodes[active].parent,
      ArrowDown: towardsZoomed ?? this.shape.children[active][0],
      ArrowLeft: siblings[at - 1],
      ArrowRight: siblings[at + 1],
      Home: siblings[0],
      End: siblings.at(-1),
    };
    if (event.key === "Enter" || event.key === " ") this.open(active);
    else if (event.key === "Escape") this.zoomOut();
    else if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    this.moveTo(moves[event.key] ?? this.active);
  }

  /**
   * Moves the keyboard's focus to a node, and zooms to the node if it has no frame at this zoom.
   * @param {number} id
   */
  moveTo(id) {
    if (!this.hasFrame(id)) this.zoom(id, "flame.keys");
    [this.active, this.keys.active] = [id, this.nodes[id].key];
    this.reveal(id, 0);
    this.drawRows();
    tooltip.showAt(byId(`frame-${this.keys.active}`), () => this.describe({ id: this.active }));
  }

  /**
   * Scrolls just enough to show a node's row.
   * @param {number} id
   * @param {number} below How many rows to show under it.
   */
  reveal(id, below) {
    const depth = pathTo(this.nodes, id).length - 1;
    const least = (depth + 1 + below) * FRAME_HEIGHT - this.scroller.clientHeight;
    this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, least), depth * FRAME_HEIGHT);
  }

  /** @param {Report} report */
  draw({ tree, kernel_names, flame_notes }) {
    const { view } = this.page;
    const clocks = CLOCKS.filter((clock) => tree.some((node) => node.weights[clock] > 0));
    byId("flame").hidden = clocks.length === 0;
    if (clocks.length === 0) return;

    const query = this.search.draw();
    this.clock = this.clocks.drawClocks(clocks, view.get("flame.clock"));
    this.nodes = this.withRoot(tree);
    this.shape = this.shapeOf(this.nodes, this.clock);
    this.matches = this.findMatches(this.nodes, kernel_names, this.shape, query);
    this.zoomed = this.nearestOn(this.clock, this.idOf(view.get("zoom")));
    this.path = pathTo(this.nodes, this.zoomed);
    const narrowest = NARROWEST_FRAME / Math.max(this.page.widthOf(this.scroller), 1);
    this.rows = this.layOutFrames(this.nodes, this.shape, this.zoomed, narrowest);

    // Zooming in never makes the graph shorter, which would move the page under the pointer.
    if (this.zoomed === 0) this.leastRows = this.rows.length;
    byId("frames").style.height = `${Math.max(this.rows.length, this.leastRows) * FRAME_HEIGHT}px`;
    const { key } = this.nodes[this.zoomed];
    if (key !== this.keys.zoomed) {
      this.keys = { zoomed: key, active: key };
      this.reveal(this.zoomed, 4);
    }
    const active = this.idOf(this.keys.active);
    this.active = this.hasFrame(active) ? active : this.zoomed;

    this.scroller.classList.toggle("searching", query !== "");
    patch(byId("flame-status"), [this.status(query)]);
    const scrolls = this.rows.length * FRAME_HEIGHT > this.scroller.clientHeight && !this.page.isPrinting;
    const notes = [...(scrolls ? [`Scroll to see all ${formatCount(this.rows.length)} rows.`] : []), ...flame_notes[this.clock]];
    patch(byId("flame-note"), [notes.join(" ")]);
    this.drawCrumbs();
    this.drawRows();
  }

  /**
   * @param {string} query
   * @returns {string}
   */
  status(query) {
    const { matches, zoomed } = this;
    const time = `${CLOCK_NAMES[this.clock]} time`;
    if (query === "") return `Width is ${time}`;
    if (matches.ids.size === 0) return "No frame matches";
    // The frames above the zoomed one are in view too, and a match among them covers the whole view.
    const above = this.path.slice(0, -1).filter((id) => matches.ids.has(id)).length;
    const whole = this.shape.weights[zoomed];
    const share = formatShare(above > 0 ? whole : matches.weights[zoomed], whole);
    const inView = above + matches.counts[zoomed];
    const found = `${formatCounted(inView, "frame")}, ${share} of ${zoomed === 0 ? time : "the zoomed view"}`;
    const outside = matches.ids.size - inView;
    return `${found}${outside > 0 ? `, and ${formatCount(outside)} outside it` : ""}. Enter zooms to each.`;
  }

  drawCrumbs() {
    const crumb = (id) => {
      const { key, name } = this.nodes[id];
      const attributes = { type: "button", "data-key": key, "aria-current": id === this.zoomed ? "location" : null };
      return element("button", attributes, isolated(name));
    };
    const { path } = this;
    const folded = element("span", {}, `${formatCount(path.length - 5)} more`);
    patch(byId("crumbs"), path.length <= 6 ? path.map(crumb) : [crumb(0), folded, ...path.slice(-4).map(crumb)]);
  }

  drawRows() {
    const { scrollTop, clientHeight } = this.scroller;
    const width = this.page.widthOf(this.scroller);
    const first = Math.floor(scrollTop / FRAME_HEIGHT) - 3;
    const last = Math.ceil((scrollTop + clientHeight) / FRAME_HEIGHT) + 3;
    // A screen reader follows the active frame, so its row stays when it is scrolled away.
    const activeDepth = pathTo(this.nodes, this.active).length - 1;
    const isDrawn = (depth) => (depth >= first && depth <= last) || depth === activeDepth || this.page.isPrinting;
    const drawRow = (depth) => {
      const boxes = this.rows[depth].map((frame, place) => this.drawFrame(frame, depth, place, frame.width * width));
      return element("div", { class: "row", role: "none", "data-key": depth, style: `top: ${depth * FRAME_HEIGHT}px` }, ...boxes);
    };
    patch(byId("frames"), [...this.rows.keys()].filter(isDrawn).map(drawRow));
    this.scroller.setAttribute("aria-activedescendant", `frame-${this.nodes[this.active].key}`);
  }

  /**
   * @param {Frame} frame
   * @param {number} depth
   * @param {number} place The frame's index in its row.
   * @param {number} pixels The frame's width.
   * @returns {HTMLElement}
   */
  drawFrame({ id, block, left, width }, depth, place, pixels) {
    const { key, name, times } = this.nodes[id];
    const style = `left: ${left * 100}%; width: ${width * 100}%; --hue: ${hueOf(name)}`;
    const box = element("div", { class: "frame", style, "data-key": key, "data-place": place });
    if (block) {
      box.classList.add("block");
      box.classList.toggle("match", block.some((id) => this.matches.weights[id] > 0));
      return filled(box, { "aria-hidden": true }, pixels > 110 ? [isolated(formatCounted(block.length, "narrow frame"))] : []);
    }
    box.classList.toggle("root", id === 0);
    box.classList.toggle("ancestor", depth < this.path.length - 1);
    box.classList.toggle("match", this.matches.ids.has(id));
    const [time, siblings] = [times[this.clock], this.siblingsOf(id)];
    const attributes = {
      id: `frame-${key}`,
      role: "treeitem",
      "aria-label": [name, time, formatShare(this.shape.weights[id], this.shape.weights[0])].filter(Boolean).join(", "),
      "aria-level": depth + 1,
      "aria-posinset": siblings.indexOf(id) + 1,
      "aria-setsize": siblings.length,
      "aria-selected": id === this.active || null,
    };
    const hasRoomForTime = pixels > 20 + 7 * (Math.min(name.length, 40) + time.length);
    const texts = hasRoomForTime ? [isolated(name), " ", element("span", {}, time)] : pixels > 30 ? [isolated(name)] : [];
    return filled(box, attributes, texts);
  }

  /**
   * @param {{id: number, block?: number[]}} frame
   * @returns {Tip}
   */
  describe({ id, block }) {
    const { weights } = this.shape;
    const weight = sum((block ?? [id]).map((id) => weights[id]));
    const share = [`Share of ${CLOCK_NAMES[this.clock]} time`, formatShare(weight, weights[0])];
    const { name, facts } = this.nodes[id];
    if (block?.length > 1) return { title: formatCounted(block.length, "narrow frame"), facts: [share, ["Widest", name]] };
    return { title: name, facts: [share, ...facts] };
  }
}
