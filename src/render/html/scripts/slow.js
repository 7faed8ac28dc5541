// The two sections of slow calls: the stalls, and the other longest calls. At most one call in the
// two is open, and the address names that call.

const UNFOLDED_STALLS = 3;

/**
 * @param {?Fetched} fetched
 * @param {?SlowCall} call As much as the page has of the call that the address names.
 * @returns {string} Why the page lacks some of the call's data, or a blank if there is nothing to
 *   say.
 */
function describeLack(fetched, call) {
  if (!fetched) return call ? "" : "The address names a call that is not in this report.";
  if (call?.file || fetched.state === "arrived") return "";
  if (fetched.state === "waiting") return call?.inside ? "" : "Fetching the call…";
  const lost = call?.inside ? "This call cannot be downloaded" : call ? "This call cannot be opened" : "The call in the address cannot be shown";
  if (fetched.state === "failed") return `${lost}, since the process ${fetched.failure}.`;
  return `${lost}, since it has gone. The process has dropped it, or has restarted.`;
}

/**
 * @param {Listing} listing
 * @param {string} noun
 * @returns {string}
 */
function describeListing({ count, calls }, noun) {
  return (calls.length < count ? `${calls.length} of ` : "") + formatCounted(count, noun);
}

class SlowCalls {
  /** @param {Page} page */
  constructor(page) {
    const { view } = page;
    this.page = page;
    this.fetcher = new CallFetcher(page);
    this.stalls = new CallList(byId("calls"));
    this.longest = new CallList(byId("longest-calls"));
    /** @type {?Opened} */
    this.opened = null;
    for (const list of [this.stalls, this.longest]) {
      list.element.addEventListener("click", (event) => this.onClick(event, list));
      listenToCharts(list.element);
    }
    for (const [id, setting] of [["slow-more", "calls"], ["longest-more", "longest"]]) {
      byId(id).addEventListener("click", () => view.set({ [setting]: view.get(setting) === "all" ? null : "all" }));
    }
    byId("call-dismiss").addEventListener("click", () => view.set({ call: null }));
  }

  /**
   * @param {MouseEvent} event
   * @param {CallList} list
   */
  onClick(event, list) {
    const control = event.target.closest("[data-opens]");
    const isCopying = event.detail > 0 && !getSelection().isCollapsed && control?.contains(getSelection().anchorNode);
    if (!control || isCopying || hasModifier(event)) return;
    event.preventDefault();
    const { opens } = control.dataset;
    // A call is not updated while its text is selected, so the selection must go for this click to
    // show.
    getSelection().removeAllRanges();
    if (opens === "") list.release(this.opened.call.key);
    // The address is now to lead to the call, and no longer to a section.
    this.page.view.set({ call: opens, section: null });
    if (control.matches("a")) this.openItem()?.firstChild.focus({ preventScroll: true });
  }

  /** @returns {HTMLElement | undefined} */
  openItem() {
    return document.querySelector('.calls [aria-expanded="true"]')?.parentNode;
  }

  /**
   * Finds the item of a list that has the open call. The report's copy of a call is preferred to
   * the copy that was last drawn, unless the call's text is selected.
   * @param {Report} report
   * @param {?string} key The key of the open call.
   * @param {?Fetched} fetched
   * @returns {?SlowCall} The call, or the stall that lists it as a waiter.
   */
  findHolder({ slow: { stalls, longest } }, key, fetched) {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && this.openItem()?.contains(selection.anchorNode);
    const inOrder = (listed, drawn) => (isSelected ? [...drawn, ...listed] : [...listed, ...drawn]);
    const shown = [...inOrder(stalls.calls, this.stalls.drawn), ...inOrder(longest.calls, this.longest.drawn)];
    return [...shown, this.opened?.call.waited_for, fetched?.call].find((call) => call && findWithin(call, key)) ?? null;
  }

  /** @param {Report} report */
  draw(report) {
    const { view, isPrinting } = this.page;
    const { stalls, longest } = report.slow;
    const key = view.get("call");
    const fetched = this.fetcher.follow(key);
    let holder = this.findHolder(report, key, fetched);
    let call = holder && findWithin(holder, key);
    // The data from a refresh is newer than the data that was fetched, but only the latter has the
    // file.
    if (fetched?.call) call = call.inside ? { ...call, file: fetched.call.file } : fetched.call;
    if (holder?.key === key) holder = call;
    const lack = key === null ? "" : describeLack(fetched, call);
    this.setOpened(call && { call, lack, addressOf: (other) => `#${view.with({ call: other, section: null })}` });

    const isAmongLongest = holder !== null && !holder.is_stall;
    const [showsAllStalls, showsLongest] = [view.get("calls") === "all", view.get("longest") === "all"];
    this.stalls.draw(stalls.calls, showsAllStalls || isPrinting ? Infinity : UNFOLDED_STALLS, isAmongLongest ? null : holder, this.opened);
    this.longest.draw(longest.calls, showsLongest ? Infinity : 0, isAmongLongest ? holder : null, this.opened);

    const notice = call ? "" : lack;
    byId("call-notice").hidden = notice === "";
    patch(byId("call-lack"), [notice]);
    byId("slow").hidden = this.stalls.drawn.length === 0 && notice === "";
    patch(byId("slow-status"), [describeListing(stalls, "stall")]);
    byId("slow-more").hidden = stalls.calls.length <= UNFOLDED_STALLS;
    patch(byId("slow-more"), [showsAllStalls ? "Show fewer" : `Show all ${stalls.calls.length}`]);

    byId("longest").hidden = longest.count === 0 && this.longest.drawn.length === 0;
    patch(byId("longest-status"), [describeListing(longest, "call")]);
    byId("longest-more").hidden = longest.count === 0;
    byId("longest-more").setAttribute("aria-expanded", showsLongest);
    patch(byId("longest-more"), [showsLongest ? "Hide" : "Show"]);
  }

  /**
   * Notes which call is open, and scrolls to it when its waterfall is first shown. An address or a
   * link can open a call that is anywhere on the page.
   * @param {?Opened} opened
   */
  setOpened(opened) {
    const isNew = opened?.call.key !== this.opened?.call.key || !this.opened?.call.inside;
    // The scroll is queued, since the other sections have yet to be drawn and may move the call.
    if (opened?.call.inside && isNew) queueMicrotask(() => this.openItem()?.scrollIntoView({ block: "nearest" }));
    this.opened = opened;
  }
}
