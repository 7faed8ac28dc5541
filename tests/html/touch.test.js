// The page on a phone, worked by touch.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withReport } from "./browser.js";
import { awaited, pass, repeat, span } from "./puppet.js";
import { TOUCH, crumbs, download, facts, frame, overflows, spanButton, spanNames, spanRow, text, texts } from "./reader.js";
import { plot, second, withService, work } from "./service.js";
import { snapshot, training } from "./snapshots.js";

const isOnScreen = async (locator) => {
  const { x, width } = await locator.boundingBox();
  return x >= 0 && x + width <= TOUCH.viewport.width - 15;
};

test("a tap shows the figures of a slice, a step and a bucket, and the next touch hides them", () =>
  withService(async (puppet) => {
    await work(puppet, 10, second());
    await work(puppet, 1, [span("batch", span("attn", pass(990)), pass(10))]);
  }, async (page) => {
    const tooltip = page.getByRole("tooltip");
    await page.locator("#calls button").first().tap();
    await page.locator(".slice", { hasText: "attn" }).tap();
    assert.equal((await facts(tooltip)).Took, "990 ms");
    await plot(page, "Entries").locator(".column").nth(3).tap();
    assert.equal((await facts(tooltip)).Entries, "10");
    await page.locator("#card .column").first().tap();
    assert.equal((await facts(tooltip)).Count, "100");
    assert(await isOnScreen(tooltip));
    await page.locator("#card h2").tap();
    assert(await tooltip.isHidden());
  }, TOUCH));

test("a tap on a frame or on a rank's cell does what a click does, and shows its figures too", () =>
  withReport([0, 1, 2].map((rank) => snapshot(training(rank === 1 ? 3 : 1), { rank })), async (page) => {
    await frame(page, "backward").tap();
    assert.deepEqual([(await crumbs(page)).at(-1), await text(page, "#tooltip strong")], ["backward", "backward"]);
    await page.locator("#heat tr", { hasText: "attention" }).locator(".cell").nth(1).tap();
    assert.match(await page.getByRole("tooltip").innerText(), /attention[^]*6\.00 s/);
    assert.equal(await text(page, "#card h2"), "attention");
  }, TOUCH));

test("a phone can download the timeline, and has each span's p99 on the screen", () =>
  withService((puppet) => work(puppet, 2, [repeat(2, awaited({ name: "request", phase: "a_long_label" }, 400)), ...second()]), async (page) => {
    assert((await download(page, "Download the timeline")).bytes.includes("request"));
    for (const id of ["spans", "async-spans"]) {
      assert(await isOnScreen(page.locator(`#${id}-head th`, { hasText: "p99" })), id);
    }
    assert.equal((await spanRow(page, "request")).p99, "400 ms");
    assert.deepEqual(await texts(page, "#spans-head [aria-sort]"), ["Total"]);
    await spanButton(page, "p99").tap();
    assert.deepEqual(await spanNames(page), ["request phase=a_long_label", "batch", "attn"]);
    assert(!(await overflows(page)));
  }, TOUCH));
