// The page's only tooltip. It follows the pointer or the keyboard's focus, or stays where a finger
// has tapped.

/** @typedef {{title: string, facts: Fact[]}} Tip */
/** @typedef {() => Tip | null | undefined} TipSource */

const tooltip = {
  /**
   * @type {?TipSource} Gives the content. It is called again after a refresh, since the figures may
   *   have changed.
   */
  source: null,
  /** Whether the latest press was made with a finger. */
  isTouch: false,

  /**
   * @param {TipSource} source
   * @param {number} x Where the tooltip begins, from the left of the window.
   * @param {number} top The top of the area that the tooltip must not cover.
   * @param {number} bottom
   */
  show(source, x, top, bottom) {
    this.source = source;
    this.refresh();
    const { offsetWidth, offsetHeight, style } = byId("tooltip");
    // The tooltip goes above if there is room, since in the flame graph a frame's children are
    // below it.
    const y = top > offsetHeight + 16 ? top - offsetHeight - 8 : bottom + 8;
    style.left = `${scrollX + clamp(x, 8, document.documentElement.clientWidth - offsetWidth - 8)}px`;
    style.top = `${scrollY + y}px`;
  },

  /**
   * Scrolls the element that has the keyboard's focus into view, and shows its tooltip.
   * @param {Element} target
   * @param {TipSource} source
   */
  showAt(target, source) {
    target.scrollIntoView({ block: "nearest" });
    this.showBeside(target, source);
  },

  /**
   * @param {Element} target
   * @param {TipSource} source
   */
  showBeside(target, source) {
    const { left, top, bottom } = target.getBoundingClientRect();
    this.show(source, left, top, bottom);
  },

  refresh() {
    const tip = this.source?.();
    byId("tooltip").hidden = !tip;
    if (tip) patch(byId("tooltip"), [element("strong", {}, isolated(tip.title)), factList(tip.facts)]);
  },

  hide() {
    this.source = null;
    this.refresh();
  },

  /**
   * @param {Element} area
   * @param {(target: Element) => ReturnType<TipSource>} tipOf
   */
  follow(area, tipOf) {
    const showUnder = ({ clientX, clientY }) => {
      const source = () => {
        const target = document.elementFromPoint(clientX, clientY);
        return area.contains(target) ? tipOf(target) : null;
      };
      this.show(source, clientX + 12, clientY - 8, clientY + 12);
    };
    area.addEventListener("pointermove", (event) => event.pointerType !== "touch" && showUnder(event));
    // A finger cannot hover, so a tap shows the figures, and the next touch hides them.
    area.addEventListener("click", (event) => (this.isTouch ? showUnder(event) : this.hide()));
    for (const type of ["pointerleave", "focusout"]) area.addEventListener(type, () => this.hide());
  },
};

addEventListener("pointerdown", ({ pointerType }) => {
  tooltip.isTouch = pointerType === "touch";
  if (tooltip.isTouch) tooltip.hide();
});
addEventListener("keydown", ({ key }) => key === "Escape" && tooltip.hide());
