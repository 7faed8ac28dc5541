// What the reader has chosen: the span, the zoom, each sort and search. It is kept after the `#` of
// the address, so that it survives a reload, can be passed on, and is undone by Back.

/** Browsers refuse a page that rewrites its address many times a second. */
const REWRITE_PAUSE_MS = 400;

/** @typedef {Object<string, string | number | null>} Changes A null or blank one is removed. */

class View {
  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
    this.read();
    addEventListener("popstate", () => {
      this.read();
      onChange();
    });
  }

  read() {
    this.settings = new URLSearchParams(location.hash.slice(1));
    this.run = null;
    clearTimeout(this.rewrite);
    this.rewrite = null;
  }

  /**
   * @param {string} name
   * @returns {?string} Anyone can write an address, so this may be any text.
   */
  get(name) {
    return this.settings.get(name);
  }

  /**
   * @param {Changes} changes
   * @returns {URLSearchParams} The settings as they would be after these changes.
   */
  with(changes) {
    const settings = new URLSearchParams(this.settings);
    for (const [name, value] of Object.entries(changes)) {
      if (value === null || value === "") settings.delete(name);
      else settings.set(name, value);
    }
    return settings;
  }

  /**
   * @param {Changes} changes
   * @param {?string} [run] Changes that follow each other with the same name here are one step for
   *   Back, as the keystrokes of a search are.
   */
  set(changes, run = null) {
    const settings = this.with(changes);
    if (String(settings) === String(this.settings)) return;
    const isNewStep = run === null || run !== this.run;
    if (isNewStep && this.rewrite) this.write("replaceState");
    [this.settings, this.run] = [settings, run];
    if (isNewStep) this.write("pushState");
    else this.rewrite ??= setTimeout(() => this.write("replaceState"), REWRITE_PAUSE_MS);
    this.onChange();
  }

  /**
   * Makes a change that the reader did not ask for. It is no step for Back, and draws nothing.
   * @param {Changes} changes
   */
  correct(changes) {
    this.settings = this.with(changes);
    this.write("replaceState");
  }

  /** @param {"pushState" | "replaceState"} how */
  write(how) {
    clearTimeout(this.rewrite);
    this.rewrite = null;
    // Unlike `location`, this has the password that the page was opened with, and `history` insists on that.
    const address = new URL(document.URL);
    address.hash = String(this.settings);
    history[how](null, "", address);
  }
}
