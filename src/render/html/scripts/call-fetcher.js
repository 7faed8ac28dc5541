// Asks the process for all the data of the call that is open on the live page. That includes the
// call's file for Perfetto, which can then be saved even after the process has dropped the call or
// has ended.

/**
 * @typedef {object} Fetched
 * @property {"waiting" | "failed" | "gone" | "arrived"} state
 * @property {?SlowCall} [call]
 * @property {string} [failure] What the process did instead of answering.
 */

class CallFetcher {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    /**
     * @type {?{key: string, report: Report, fetched: Fetched}} The latest request, and the report
     *   that the page had when it was made.
     */
    this.request = null;
  }

  /**
   * Requests the open call, unless that has been done. A request that failed is made again after
   * the next refresh.
   * @param {?string} key The key of the open call.
   * @returns {?Fetched} The state of the request. It is null on a page that is not live, and while
   *   no call is open.
   */
  follow(key) {
    const { request, page: { report } } = this;
    if (key === null || !report.live) this.request = null;
    else if (request?.key !== key || (request.fetched.state === "failed" && request.report !== report)) this.ask(key);
    return this.request?.fetched ?? null;
  }

  /** @param {string} key */
  async ask(key) {
    const request = { key, report: this.page.report, fetched: { state: "waiting" } };
    this.request = request;
    // The address may have any text. A real key has at most 16 characters, so 17 are enough for the
    // process to see that a longer text is no key.
    const answer = await askProcess("call.json", { key: key.slice(0, 17) }, "call");
    if (answer instanceof Error) request.fetched = { state: "failed", failure: answer.message };
    else request.fetched = { state: answer.call ? "arrived" : "gone", call: answer.call };
    this.page.draw();
  }
}
