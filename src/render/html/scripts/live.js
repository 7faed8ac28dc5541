// Keeps a page that a running process serves up to date, and draws the bar that controls that.

const REFRESH_MS = 2000;
/** The wait before asking for a new choice. An arrow key that is held down makes many. */
const SETTLE_MS = 100;
const PATIENCE_MS = 10_000;

/** Each `value` is what the listener takes for `last`. */
const WINDOWS = [
  { value: "10s", ns: 10e9, label: "10 s" },
  { value: "60s", ns: 60e9, label: "1 min" },
  { value: "15m", ns: 900e9, label: "15 min" },
  { value: "all", ns: null, label: "Everything" },
];

/** @typedef {{last: string, span: ?string}} Question */

/**
 * @param {Question} question
 * @returns {Promise<Report>} An error's message says what the process did, for the reader.
 */
async function fetchReport({ last, span }) {
  const [query, signal] = [new URLSearchParams(span ? { last, span } : { last }), AbortSignal.timeout(PATIENCE_MS)];
  const silence = () => {
    throw new Error(signal.aborted ? `has not answered for ${PATIENCE_MS / 1000} s` : "is not answering");
  };
  const answer = await fetch(`page.json?${query}`, { signal }).catch(silence);
  const text = await answer.text().catch(silence);
  if (!answer.ok) throw new Error(`answers with error ${answer.status} (${text.trim().slice(0, 200)})`);
  const report = await new Response(text).json().catch(() => null);
  if (!report?.live) throw new Error("answers with something that is not a report");
  return report;
}

class Live {
  /** @param {Page} page */
  constructor(page) {
    const { last_ns, trend } = page.report.live;
    this.page = page;
    /** The window that the page came with. Its address can ask for any, as in `/?last=5m`. */
    this.firstWindow = WINDOWS.find(({ ns }) => ns === last_ns)?.value ?? `${last_ns}ns`;
    /** @type {Question} The latest that was sent. */
    this.asked = { last: this.firstWindow, span: trend?.key ?? null };
    this.isWaiting = false;
    this.isPaused = false;
    /** @type {?string} What went wrong with the latest request. */
    this.failure = null;

    this.windows = new Switch(byId("window"), (last) => page.view.set({ last }));
    byId("pause").addEventListener("click", () => {
      this.isPaused = !this.isPaused;
      this.askIn(0);
      page.draw();
    });
    document.addEventListener("visibilitychange", () => this.askIn(0));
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

  async ask() {
    const [question, earlier, wasPaused] = [this.question(), this.asked, this.isPaused];
    // A paused page still fetches a window that its reader chooses.
    if (this.isWaiting || document.hidden || (wasPaused && question.last === earlier.last)) return;
    [this.asked, this.isWaiting] = [question, true];
    const outcome = await fetchReport(question).catch((error) => error);
    this.isWaiting = false;
    this.failure = outcome instanceof Error ? outcome.message : null;
    this.askIn(REFRESH_MS);
    if (this.isPaused && !wasPaused) this.asked = earlier;
    else if (!this.failure) this.page.take(outcome);
    this.page.draw();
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
    const [covered, time] = [formatTime(live.covered_ns), formatClock(this.page.takenAt)];
    patch(byId("covered"), [`${live.is_everything ? `All ${covered} so far` : `The last ${covered}`}, up to ${time}`]);

    const retry = this.isPaused ? "" : " The page keeps trying.";
    const trouble =
      this.failure ? `The process ${this.failure}. These figures are from ${time}.${retry}`
      : live.is_enabled ? ""
      : "The profiler is disabled, so it records nothing new.";
    patch(byId("trouble"), trouble ? [trouble] : []);
  }
}
