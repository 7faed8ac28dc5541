// The top of the page: the theme, the title, the links to the sections, and the report's findings,
// such as its warnings.

/** How many findings of one kind are shown before the rest are folded away. */
const UNFOLDED_FINDINGS = 4;
/**
 * Fewer stuck calls are shown, since their text is long and the service's health must fit below.
 */
const UNFOLDED_STUCK_CALLS = 2;

class Theme {
  /** @param {Page} page */
  constructor({ view }) {
    this.view = view;
    this.system = matchMedia("(prefers-color-scheme: dark)");
    this.system.addEventListener("change", () => this.draw());
    byId("theme").addEventListener("click", () => view.set({ theme: this.isDark ? "light" : "dark" }));
  }

  draw() {
    const chosen = ["light", "dark"].find((theme) => theme === this.view.get("theme"));
    this.isDark = chosen ? chosen === "dark" : this.system.matches;
    document.documentElement.style.colorScheme = chosen ?? "";
    byId("theme").setAttribute("aria-pressed", this.isDark);
  }
}

/**
 * @param {string} kind
 * @param {string[]} sentences
 * @param {boolean} mayFold
 * @returns {HTMLElement}
 */
function drawFindings(kind, sentences, mayFold) {
  const list = (part) => element("ul", {}, ...part.map((text) => element("li", {}, text)));
  const most = kind === "Stuck call" ? UNFOLDED_STUCK_CALLS : UNFOLDED_FINDINGS;
  const shown = mayFold && sentences.length > most ? most - 1 : sentences.length;
  const body = element("div", {}, list(sentences.slice(0, shown)));
  if (shown < sentences.length) {
    const summary = element("summary", {}, `${formatCount(sentences.length - shown)} more`);
    body.append(element("details", {}, summary, list(sentences.slice(shown))));
  }
  const heading = element("h2", {}, sentences.length > 1 ? `${kind}s` : kind);
  return element("div", { class: `finding ${kind.toLowerCase().replace(" ", "-")}`, "data-key": kind }, heading, body);
}

class Header {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
  }

  /** @param {Report} report */
  draw(report) {
    document.title = report.live ? `${location.host}, live: ${report.title}` : report.tab_title;
    patch(byId("title"), [report.title]);
    byId("title").classList.toggle("long", report.title.length > 80);
    patch(byId("summary"), [report.summary]);
    const { stuck, stragglers, warnings, verdicts, notes } = report;
    const kinds = Object.entries({ "Stuck call": stuck, Straggler: stragglers, Warning: warnings, Verdict: verdicts, Note: notes });
    const found = kinds.filter(([, sentences]) => sentences.length > 0);
    patch(byId("findings"), found.map(([kind, sentences]) => drawFindings(kind, sentences, !this.page.isPrinting)));
  }
}

/**
 * @param {string[]} advice
 * @returns {HTMLElement[]}
 */
function drawAdvice([first, ...points]) {
  return [element("p", {}, ...withCode(first)), element("ul", {}, ...points.map((point) => element("li", {}, ...withCode(point))))];
}

/**
 * The links to the sections that are shown, and the message that is shown if nothing was recorded.
 */
class Contents {
  /** @param {Page} page */
  constructor({ view }) {
    this.view = view;
    /** @type {?string} The section that the address named at the last `draw`. */
    this.named = null;
    byId("contents").addEventListener("click", (event) => {
      if (!event.target.dataset.key || hasModifier(event) || event.shiftKey) return;
      // The address has other settings after its `#` too, so the browser could not find the section
      // by itself.
      event.preventDefault();
      const section = byId(event.target.dataset.key);
      view.set({ section: section.id });
      section.tabIndex = -1;
      section.focus({ preventScroll: true });
      section.scrollIntoView();
    });
  }

  /**
   * Scrolls to a section when the address first names it.
   * @param {HTMLElement[]} sections
   */
  followAddress(sections) {
    const named = this.view.get("section");
    const section = sections.find(({ id }) => id === named);
    // This is queued, so that it comes after the scroll to an open call, which `slow.js` has
    // queued.
    if (section && named !== this.named) queueMicrotask(() => section.scrollIntoView());
    this.named = named;
  }

  /** @param {Report} report */
  draw({ advice, live }) {
    const sections = [...document.querySelectorAll("main section:not(#card, [hidden])")];
    this.followAddress(sections);
    const link = (section) => {
      const href = `#${this.view.with({ section: section.id })}`;
      return element("a", { href, "data-key": section.id }, section.querySelector("h2").textContent);
    };
    patch(byId("contents"), sections.map(link));
    byId("empty").hidden = sections.length > 0 && !advice;
    const heading = element("h2", {}, advice ? "Nothing was recorded" : "Nothing was recorded in this time");
    const hint = live ? ["Choose a longer window, or Everything, to see earlier calls."] : null;
    const help = advice ?? hint;
    patch(byId("empty"), [heading, ...(help ? drawAdvice(help) : [])]);
  }
}
