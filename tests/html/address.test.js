// The view is kept in the address.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withPage, withReport } from "./browser.js";
import { crumbs, eventually, frame, press, spanButton, spanNames, text, texts } from "./reader.js";
import { MS, snapshot, training } from "./snapshots.js";

const uneven = [1, 1, 4, 1].map((slowness, rank) => snapshot(training(slowness), { rank }));

async function viewOf(page) {
  return {
    card: await text(page, "#card h2"),
    zoom: await crumbs(page),
    rows: await spanNames(page),
    sort: await texts(page, "#spans [aria-sort]"),
    searches: await page.locator("input[type=search]").evaluateAll((all) => all.map((one) => one.value)),
    clocks: await texts(page, "label:has(:checked)"),
    isDark: await page.locator("#theme").getAttribute("aria-pressed"),
  };
}

test("a reload or another window has the same view, and Back undoes it step by step", () =>
  withReport(uneven, async (page) => {
    const steps = [
      () => page.locator("#theme").click(),
      () => frame(page, "forward phase=train").click(),
      () => spanButton(page, "mlp").click(),
      () => spanButton(page, "Self").click(),
      () => page.locator("#ranks").getByRole("radio", { name: "GPU" }).check(),
      () => page.getByLabel("Highlight frames").fill("a&b=#%"),
      () => page.getByLabel("Filter spans").pressSequentially("ward"),
    ];
    const views = [await viewOf(page)];
    for (const step of steps) {
      await step();
      views.push(await viewOf(page));
      assert.notDeepEqual(views.at(-1), views.at(-2));
    }
    await eventually(() => page.url(), /=ward/);

    await withPage(page.url(), async (other) => assert.deepEqual(await viewOf(other), views.at(-1)));
    await page.reload();
    assert.deepEqual(await viewOf(page), views.at(-1));
    for (const earlier of views.slice(0, -1).reverse()) {
      await page.goBack();
      await eventually(() => viewOf(page), earlier);
    }
  }));

test("the page of a table is kept too, and a run of arrow keys is one step", () =>
  withReport([snapshot(Array.from({ length: 50 }, (_, at) => ({ name: `op${at}`, self: (50 - at) * MS })))], async (page) => {
    await spanButton(page, "op18").click();
    await press(page, "ArrowDown", "ArrowDown", "ArrowDown");
    await eventually(() => page.url(), /spans\.page=2/);
    await page.getByRole("button", { name: "Next page" }).click();
    await page.reload();
    const place = async () => [await text(page, "#card h2"), await text(page, "#spans .pager span")];
    assert.deepEqual(await place(), ["op21", "41–50 of 50"]);
    await page.goBack();
    await eventually(place, ["op21", "21–40 of 50"]);
    await page.goBack();
    await eventually(place, ["op18", "1–20 of 50"]);
  }));

test("an address from another report opens, and says that its span is not here", () =>
  withReport(uneven, async (page) => {
    await page.goto(`${page.url()}#span=abc&zoom=def&ranks=2-99&spans.sort=Nothing&spans.page=7`);
    await eventually(() => text(page, "#card"), /not in this report/);
    assert.deepEqual([await crumbs(page), await text(page, "#ranks-status")], [["all spans"], "4 ranks"]);
    assert.equal((await spanNames(page)).length, 6);
  }));

test("a link to a section is in the address with the rest of the view, and opens there", () =>
  withReport(uneven, async (page) => {
    const isAtRanks = async (one) => (await one.locator("#ranks").boundingBox()).y < 100;
    const low = { viewport: { width: 1360, height: 300 } };
    await page.setViewportSize(low.viewport);
    await page.locator("#theme").click();
    const link = page.locator("#contents").getByText("Ranks");
    assert.equal(await link.getAttribute("href"), "#theme=dark&section=ranks");
    for (const time of ["first", "second"]) {
      await link.click();
      assert(await isAtRanks(page), time);
    }
    assert.match(page.url(), /#theme=dark&section=ranks$/);
    await withPage(page.url(), async (other) => assert(await isAtRanks(other)), low);

    await page.goBack();
    assert.match(page.url(), /#theme=dark$/);
    await eventually(() => isAtRanks(page), false);
    await page.goto(`${page.url()}&section=ranks`);
    await eventually(() => isAtRanks(page), true);
    await page.locator("#theme").click();
    assert(!(await isAtRanks(page)), "another change of the view must not scroll");
  }));
