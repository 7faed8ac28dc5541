// Asks the process for the whole of the call that is open on the live page. The page then holds the
// call's file, so it can be saved after the process has dropped the call, or has ended.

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
    /** @type {?{key: string, report: Report, fetched: Fetched}} The latest request, and the report of that moment. */
    this.request = null;
  }

  /**
   * A request that has failed is made again after the next refresh.
   * @param {?string} key That of the open call.
   * @returns {?Fetched} It is null on a static page, and while no call is open.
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
    // A key has at most 16 characters, so one more is enough to tell that this text is none.
    const answer = await askProcess("call.json", { key: key.slice(0, 17) }, "call");
    if (answer instanceof Error) request.fetched = { state: "failed", failure: answer.message };
    else request.fetched = { state: answer.call ? "arrived" : "gone", call: answer.call };
    this.page.draw();
  }
}
