// The controls that several sections use. Each shows one setting of the view, and lets the reader
// change it.

/** A row of radio buttons. It is hidden while there are fewer than two choices. */
class Switch {
  /**
   * @param {HTMLElement} group
   * @param {(value: string) => void} onChange
   */
  constructor(group, onChange) {
    this.group = group;
    group.addEventListener("change", (event) => onChange(event.target.value));
  }

  /**
   * @param {[value: string, label: string][]} choices
   * @param {string} current
   */
  draw(choices, current) {
    const choice = ([value, label]) => {
      const radio = element("input", { type: "radio", name: this.group.id, value, autocomplete: "off" });
      radio.checked = value === current;
      return element("label", {}, radio, label);
    };
    this.group.hidden = choices.length < 2;
    patch(this.group, choices.map(choice));
  }

  /**
   * @param {Clock[]} clocks The kinds of time that have any figures.
   * @param {?string} wanted
   * @returns {Clock} The kind of time to show.
   */
  drawClocks(clocks, wanted) {
    const current = clocks.find((clock) => clock === wanted) ?? clocks[0];
    this.draw(clocks.map((clock) => [clock, CLOCK_TITLES[clock]]), current);
    return current;
  }
}

class SearchBox {
  /**
   * @param {HTMLInputElement} input
   * @param {View} view
   * @param {string} setting
   * @param {Changes} [others] Other settings that change whenever the query does.
   */
  constructor(input, view, setting, others = {}) {
    Object.assign(this, { input, view, setting });
    input.addEventListener("input", () => view.set({ [setting]: input.value, ...others }, setting));
  }

  /** @returns {string} The query. */
  draw() {
    const query = this.view.get(this.setting) ?? "";
    if (this.input.value !== query) this.input.value = query;
    return query.trim();
  }
}

const PAGE_ROWS = 20;

/** The buttons that turn the pages of a long list. They are hidden if the list fits on one page. */
class Pager {
  /**
   * @param {string} subject
   * @param {View} view
   * @param {string} setting
   */
  constructor(subject, view, setting) {
    Object.assign(this, { view, setting });
    /** The index of the first item on this page. */
    this.first = 0;
    this.length = 0;
    this.status = element("span");
    const button = (label, text, step) => {
      const made = element("button", { type: "button", class: "plain", "aria-label": label }, text);
      made.addEventListener("click", () => view.set(this.turnTo(clamp(this.first + step, 0, this.length - 1)), setting));
      return made;
    };
    this.previous = button("Previous page", "‹", -PAGE_ROWS);
    this.next = button("Next page", "›", PAGE_ROWS);
    const attributes = { class: "pager", role: "group", "aria-label": `Pages of ${subject}` };
    this.element = element("div", attributes, this.status, this.previous, this.next);
  }

  /**
   * @param {number} at
   * @returns {Changes} The changes that turn to the page which has the item at this index.
   */
  turnTo(at) {
    return { [this.setting]: at < PAGE_ROWS ? null : Math.floor(at / PAGE_ROWS) + 1 };
  }

  /**
   * @template T
   * @param {T[]} list
   * @returns {T[]} The items on this page.
   */
  draw(list) {
    const { length } = list;
    const number = clamp(parseInt(this.view.get(this.setting)) || 1, 1, Math.ceil(length / PAGE_ROWS));
    [this.first, this.length] = [(number - 1) * PAGE_ROWS, length];
    const end = Math.min(this.first + PAGE_ROWS, length);
    patch(this.status, [`${formatCount(this.first + 1)}–${formatCount(end)} of ${formatCount(length)}`]);
    this.element.hidden = length <= PAGE_ROWS;
    // This is not the `disabled` attribute, which would make the button lose the focus on the last
    // page.
    this.previous.setAttribute("aria-disabled", this.first === 0);
    this.next.setAttribute("aria-disabled", end === length);
    return list.slice(this.first, end);
  }
}
