// One list of kept calls. A refresh must not take a call away from under its reader, so the list keeps
// showing a call that is open, has the focus, or has selected text.

class CallList {
  /** @param {HTMLElement} list */
  constructor(list) {
    this.element = list;
    /** @type {SlowCall[]} One for each item of the list. */
    this.drawn = [];
    /** @type {Set<string>} The keys of the calls that the report lists here. */
    this.listedKeys = new Set();
  }

  /**
   * Lets a call go that its reader has closed, if the report no longer lists it.
   * @param {string} key
   */
  release(key) {
    this.drawn = this.drawn.filter((call) => call.key !== key || this.listedKeys.has(key));
  }

  /**
   * @param {SlowCall[]} listed Those of the report.
   * @param {number} unfolded How many of those are shown in any case.
   * @param {?SlowCall} holder The call of this list that is open, or one of whose waiters is.
   * @param {?Opened} opened
   */
  draw(listed, unfolded, holder, opened) {
    this.listedKeys = new Set(listed.map(({ key }) => key));
    const selection = getSelection();
    /** @type {Map<string, SlowCall>} The calls that have to stay, by their keys. */
    const held = new Map();
    for (const call of this.drawn) {
      const item = [...this.element.children].find(({ dataset }) => dataset.key === call.key);
      // Selected text would move or change if the call's figures were brought up to date.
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
