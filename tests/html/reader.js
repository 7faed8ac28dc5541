// Reads and works the page as a person does.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

export const PHONE = { viewport: { width: 360, height: 740 } };
export const screenOf = (width) => ({ viewport: { width, height: 800 } });
export const TOUCH = { viewport: { width: 390, height: 780 }, hasTouch: true, isMobile: true };

export const text = (page, selector) => page.locator(selector).innerText();
export const texts = (page, selector) => page.locator(selector).allTextContents();
export const count = (page, selector) => page.locator(selector).count();
export const frame = (page, name) => page.getByRole("treeitem", { name: new RegExp(`^${name},`) });
export const crumbs = (page) => texts(page, "#crumbs button");
export const spanNames = (page) => texts(page, "#spans-body th bdi");
export const spanButton = (page, name) => page.locator("#spans").getByRole("button", { name, exact: true });
export const labels = (page, selector) => page.locator(selector).evaluateAll((all) => all.map((one) => one.ariaLabel));
export const style = (locator, name) => locator.evaluate((one, name) => getComputedStyle(one)[name], name);
/** On a phone `innerWidth` grows with the page, so it would never show an overflow. */
export const overflows = (page) => page.evaluate(() => document.documentElement.scrollWidth > document.documentElement.clientWidth);

/** The texts among these elements that do not fit in their box. */
export async function cutTexts(page, selector) {
  assert((await count(page, selector)) > 0, `nothing matches ${selector}`);
  return page.locator(selector).evaluateAll((all) => all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.textContent));
}

/** Puts the page in the state in which a browser prints it: drawn for the screen's width, and then laid out on a sheet of A4. */
export async function startPrinting(page) {
  await page.evaluate(() => {
    dispatchEvent(new Event("beforeprint"));
    // A browser draws no further frame before it makes the sheets.
    window.requestAnimationFrame = () => 0;
  });
  await page.emulateMedia({ media: "print" });
  await page.setViewportSize({ width: 718, height: 1000 });
}

export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

export async function assertWidth(page, name, expected) {
  const share = (await frame(page, name).boundingBox()).width / (await page.locator("#frames").boundingBox()).width;
  assert(Math.abs(share - expected) < 0.005, `${name} takes ${share} of the width, not ${expected}`);
}

/** Clicks a link, and gives the file that it saves. */
export async function download(page, name) {
  const [file] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name }).click()]);
  return { name: file.suggestedFilename(), bytes: readFileSync(await file.path()) };
}

/** A definition list as an object. */
export function facts(locator) {
  return locator.evaluate((list) =>
    Object.fromEntries([...list.querySelectorAll("dt")].map((dt) => [dt.textContent, dt.nextSibling.textContent])),
  );
}

/** A row of the span table, by its headings. */
export async function spanRow(page, name) {
  const cells = await page.locator("#spans-body tr", { hasText: name }).locator("> *").allTextContents();
  return Object.fromEntries((await texts(page, "#spans-head th")).map((heading, at) => [heading, cells[at]]));
}

/** Presses Tab until the focus is there, and checks that each stop on the way shows it. */
export async function tabTo(page, selector) {
  for (let stops = 0; stops < 40; stops++) {
    await press(page, "Tab");
    assert.equal(await style(page.locator(":focus"), "outlineStyle"), "solid");
    if (await count(page, `${selector}:focus`)) return;
  }
  assert.fail(`Tab never reaches ${selector}`);
}

/** What a screen reader says of the focused widget's active item. */
export function activeLabel(page) {
  return page.evaluate(
    () => document.getElementById(document.activeElement.getAttribute("aria-activedescendant")).ariaLabel,
  );
}

/** Waits until `read` gives this value, or a text that this pattern matches. */
export async function eventually(read, expected) {
  const check = expected instanceof RegExp ? assert.match : assert.deepEqual;
  for (const end = Date.now() + 60_000; ; await new Promise((resume) => setTimeout(resume, 50))) {
    try {
      return check(await read(), expected);
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

/** The texts on the page that are red. */
export const redTexts = (page) =>
  page.evaluate(() => {
    const probe = document.body.appendChild(Object.assign(document.createElement("i"), { style: "color: var(--red)" }));
    const red = getComputedStyle(probe).color;
    probe.remove();
    const leaves = [...document.querySelectorAll("body *")].filter((one) => one.checkVisibility() && one.children.length === 0);
    return leaves.filter((one) => one.textContent && getComputedStyle(one).color === red).map((one) => one.textContent);
  });
