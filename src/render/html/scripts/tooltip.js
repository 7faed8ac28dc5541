// The one tooltip, which follows the pointer or the keyboard.

/** @typedef {{title: string, facts: Fact[]}} Tip */
/** @typedef {() => Tip | null | undefined} TipSource */

const tooltip = {
  /** @type {?TipSource} It is asked again after a refresh, since its figures may have changed. */
  source: null,

  /**
   * @param {TipSource} source
   * @param {number} x In the window.
   * @param {number} top Of what it must not cover.
   * @param {number} bottom
   */
  show(source, x, top, bottom) {
    this.source = source;
    this.refresh();
    const { offsetWidth, offsetHeight, style } = byId("tooltip");
    // Above where it fits, because a frame's children are below it.
    const y = top > offsetHeight + 16 ? top - offsetHeight - 8 : bottom + 8;
    style.left = `${scrollX + clamp(x, 8, document.documentElement.clientWidth - offsetWidth - 8)}px`;
    style.top = `${scrollY + y}px`;
  },

  /**
   * Brings what the keyboard is on into view, with its tooltip.
   * @param {Element} target
   * @param {TipSource} source
   */
  showAt(target, source) {
    target.scrollIntoView({ block: "nearest" });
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
    area.addEventListener("pointermove", ({ clientX, clientY }) => {
      const source = () => {
        const target = document.elementFromPoint(clientX, clientY);
        return area.contains(target) ? tipOf(target) : null;
      };
      this.show(source, clientX + 12, clientY - 8, clientY + 12);
    });
    for (const type of ["pointerleave", "click", "focusout"]) area.addEventListener(type, () => this.hide());
  },
};

addEventListener("keydown", ({ key }) => key === "Escape" && tooltip.hide());
