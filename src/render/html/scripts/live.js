// Keeps the live page, which a running process serves, up to date. It also draws the bar with which
// the reader pauses the page and chooses its window, which is how much of the past it shows.

const REFRESH_MS = 2000;
/**
 * How long to wait before asking for the data of a new choice. An arrow key that is held down makes
 * many choices in a row.
 */
const SETTLE_MS = 100;

/** The windows to choose from. Each `value` is sent to the process as the parameter `last`. */
const WINDOWS = [
  { value: "10s", ns: 10e9, label: "10 s" },
  { value: "60s", ns: 60e9, label: "1 min" },
  { value: "15m", ns: 900e9, label: "15 min" },
  { value: "all", ns: null, label: "Everything" },
];

/**
 * @typedef {{last: string, span: ?string}} Question What a request asks for: a window, and the span
 *   to plot.
 */

/**
 * @param {LiveData} before
 * @param {LiveData} after
 * @returns {?string} What to tell the reader, if the totals began again between two refreshes.
 */
function describeBreak(before, after) {
  const when = `between ${formatClock(before.end_unix_ms)} and ${formatClock(after.end_unix_ms)}`;
  if (before.origin.process !== after.origin.process) return `The process restarted ${when}. These figures are of the new process.`;
  if (before.origin.clears !== after.origin.clears) return `The process cleared its totals ${when}.`;
  return null;
}

class Live {
  /** @param {Page} page */
  constructor(page) {
    const { last_ns, trend } = page.report.live;
    this.page = page;
    /**
     * The window that the page was loaded with. It need not be in `WINDOWS`, as with `/?last=5m`.
     */
    this.firstWindow = WINDOWS.find(({ ns }) => ns === last_ns)?.value ?? `${last_ns}ns`;
    /** @type {Question} The latest question that was sent. */
    this.asked = { last: this.firstWindow, span: trend?.key ?? null };
    /** The window of the figures that are shown. */
    this.shownWindow = this.firstWindow;
    this.isWaiting = false;
    this.isPaused = false;
    /** @type {?string} What went wrong with the latest request. */
    this.failure = null;
    /** Whether the choice of a window was undone, because its figures did not come. */
    this.hasUndoneChoice = false;
    /** @type {?string} The sentence on the latest restart or `clear`. */
    this.latestBreak = null;

    this.windows = new Switch(byId("window"), (last) => page.view.set({ last }));
    byId("pause").addEventListener("click", () => {
      this.isPaused = !this.isPaused;
      this.askIn(0);
      page.draw();
    });
    document.addEventListener("visibilitychange", () => this.askIn(0));
    byId("timeline").href = routeAddress("timeline.pftrace");
    byId("live").hidden = false;
    this.askIn(REFRESH_MS);
  }

  /** @returns {Question} */
  question() {
    const last = WINDOWS.find(({ value }) => value === this.page.view.get("last"))?.value ?? this.firstWindow;
    return { last, span: this.page.chosen };
  }

  /** @param {number} ms */
  askIn(ms) {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.ask(), ms);
  }

  /**
   * Sends a request. A paused page does so only for a window or a span that the reader has newly
   * chosen.
   */
  async ask() {
    const question = this.question();
    const needsFigures = !this.isPaused || question.last !== this.shownWindow;
    if (this.isWaiting || document.hidden || (!needsFigures && question.span === this.asked.span)) return;
    [this.asked, this.isWaiting] = [question, true];
    await (needsFigures ? this.fetchFigures(question) : this.fetchPlots(question.span));
    this.isWaiting = false;
    this.askIn(REFRESH_MS);
    this.page.draw();
  }

  /** @param {Question} question */
  async fetchFigures({ last, span }) {
    const { page, isPaused: wasPaused } = this;
    const report = await askProcess("page.json", span ? { last, span } : { last }, "live");
    this.failure = report instanceof Error ? report.message : null;
    if (this.failure) return this.undoChoice(last);
    if (this.isPaused && !wasPaused) {
      this.asked = { last: this.shownWindow, span: page.report.live.trend?.key ?? null };
      return;
    }
    this.latestBreak = describeBreak(page.report.live, report.live) ?? this.latestBreak;
    [this.shownWindow, this.hasUndoneChoice] = [last, false];
    page.take(report);
  }

  /**
   * Sets the switch back to the window that is shown, so that the old figures do not appear under
   * the name of another window.
   * @param {string} last The window whose figures did not come.
   */
  undoChoice(last) {
    if (last === this.shownWindow || last !== this.question().last) return;
    this.hasUndoneChoice = true;
    this.asked = { ...this.asked, last: this.shownWindow };
    this.page.view.correct({ last: this.shownWindow === this.firstWindow ? null : this.shownWindow });
  }

  /**
   * Fetches another span's plots, for exactly the time that the paused figures cover.
   * @param {string} span
   */
  async fetchPlots(span) {
    const { live } = this.page.report;
    const answer = await askProcess("trend.json", { span, from: live.start_ns, to: live.start_ns + live.covered_ns }, "trend");
    if (answer instanceof Error) {
      this.failure = answer.message;
    } else if (answer.origin.process !== live.origin.process || answer.origin.clears !== live.origin.clears) {
      this.failure = "has restarted or cleared its totals, and can no longer plot this time";
    } else {
      [this.failure, this.hasUndoneChoice] = [null, false];
      live.trend = answer.trend;
    }
  }

  /** @param {Report} report */
  draw({ live }) {
    const { last, span } = this.question();
    if (last !== this.asked.last || span !== this.asked.span) this.askIn(SETTLE_MS);
    this.windows.draw(WINDOWS.map(({ value, label }) => [value, label]), last);

    const state = this.isPaused ? "Paused" : this.failure ? "No answer" : "Live";
    byId("live").dataset.state = state;
    patch(byId("live-state"), [state]);
    patch(byId("pause"), [this.isPaused ? "Resume" : "Pause"]);
    const [covered, time] = [formatTime(live.covered_ns), formatClock(live.end_unix_ms)];
    patch(byId("covered"), [`${live.is_everything ? `All ${covered} so far` : `The last ${covered}`}, up to ${time}`]);

    const undone = this.hasUndoneChoice ? " The time that you chose could not be fetched." : "";
    const retry = this.isPaused ? "" : " The page keeps trying.";
    const trouble =
      this.failure ? `The process ${this.failure}. These figures are from ${time}.${undone}${retry}`
      : live.is_enabled ? ""
      : "The profiler is disabled, so it records nothing new.";
    patch(byId("trouble"), trouble ? [trouble] : []);
    patch(byId("break"), this.latestBreak ? [this.latestBreak] : []);
  }
}
