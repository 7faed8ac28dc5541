// The view is everything that the reader has chosen: the span, the zoom, and each sort and search.
// It is kept after the `#` of the address, so that it survives a reload, can be shared as a link,
// and is undone by the Back button.

/** The pause between rewrites of the address. Browsers refuse many of those in one second. */
const REWRITE_PAUSE_MS = 400;

/**
 * @typedef {Object<string, string | number | null>} Changes New values of settings. A null or blank
 *   value removes its setting.
 */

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
   * @returns {?string} The setting's value. Anyone can write an address, so it may be any text.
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
   * @param {?string} [run] A name for a run of changes. Consecutive changes with the same name are
   *   one step for the Back button, as the keystrokes of a search are.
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
   * Makes a change that the reader did not ask for. It adds no step for the Back button, and
   * redraws nothing.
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
    // If the page was opened with a password in its address, `history` insists on an address that
    // has it too. `document.URL` has the password, and `location` does not.
    const address = new URL(document.URL);
    address.hash = String(this.settings);
    history[how](null, "", address);
  }
}
