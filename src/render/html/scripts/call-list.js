// One list of slow calls. A refresh must not remove a call while it is being read, so the list
// keeps showing a call that is open, has the focus, or has selected text.

class CallList {
  /** @param {HTMLElement} list */
  constructor(list) {
    this.element = list;
    /** @type {SlowCall[]} The call of each item that is now in the document. */
    this.drawn = [];
    /** @type {Set<string>} The keys of the calls that the report lists here. */
    this.listedKeys = new Set();
  }

  /**
   * Stops showing a call that the reader has closed, if the report no longer lists it.
   * @param {string} key
   */
  release(key) {
    this.drawn = this.drawn.filter((call) => call.key !== key || this.listedKeys.has(key));
  }

  /**
   * @param {SlowCall[]} listed The calls that the report lists.
   * @param {number} unfolded How many of the listed calls are always shown.
   * @param {?SlowCall} holder The call in this list that is open, or that has a waiter which is
   *   open.
   * @param {?Opened} opened
   */
  draw(listed, unfolded, holder, opened) {
    this.listedKeys = new Set(listed.map(({ key }) => key));
    const selection = getSelection();
    /** @type {Map<string, SlowCall>} The calls that must stay in the list, by their keys. */
    const held = new Map();
    for (const call of this.drawn) {
      const item = [...this.element.children].find(({ dataset }) => dataset.key === call.key);
      // A call that has selected text keeps its old figures, since an update would move or change
      // that text.
      if (!selection.isCollapsed && item.contains(selection.anchorNode)) held.set(call.key, call);
      else if (item.contains(document.activeElement)) held.set(call.key, listed.find(({ key }) => key === call.key) ?? call);
    }
    if (holder) held.set(holder.key, holder);

    const shown = listed.filter(({ key }, at) => at < unfolded || held.has(key)).map((call) => held.get(call.key) ?? call);
    for (const call of held.values()) {
      if (this.listedKeys.has(call.key)) continue;
      const earlierPlace = this.drawn.findIndex(({ key }) => key === call.key);
      shown.splice(Math.max(earlierPlace, 0), 0, call);
    }
    this.drawn = shown;
    const remark = ({ key }) => (this.listedKeys.has(key) ? null : "It is not among the calls that are listed for this time.");
    patch(this.element, shown.map((call) => drawCall(call, call === holder ? opened : null, { remark: remark(call) })));
  }
}
