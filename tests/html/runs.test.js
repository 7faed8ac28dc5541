// The page and the text report of real processes, whose GPU is the stand-in driver.

import assert from "node:assert/strict";
import { test } from "node:test";

import { recorded, withReport } from "./browser.js";
import { awaited, open, pass, repeat, span, spawned } from "./puppet.js";
import {
  PHONE, assertWidth, count, crumbs, facts, frame, labels, press, spanButton, spanNames, spanRow, text, texts,
} from "./reader.js";

const MIB = 2 ** 20;

/** Four ranks, each with the steps that `stepsOf` gives it. */
const ranks = (stepsOf) => Promise.all([0, 1, 2, 3].map((RANK) => recorded(stepsOf(RANK), { RANK })));
/** Sixty spans that take as long on every rank. */
const evenSpans = Array.from({ length: 60 }, (_, at) => span(`even${at}`, pass(20 + at / 10)));
/** The host waits outside the span, so that the span has GPU time and no host time. */
const kernel = (ms) => [span("gemm", { launch: ms }), pass(ms + 1)];
const heading = (page, section, name) => page.locator(section).getByRole("button", { name, exact: true });

async function assertInView(page, selector) {
  const { y, height } = await page.locator(selector).first().boundingBox();
  assert(y >= 0 && y + height <= page.viewportSize().height, `${selector} is at ${y}`);
}

test("a rank that timed 20 of its 100 entries, at twice the GPU time, is the hot one everywhere", async () => {
  const stepsOf = (rank) =>
    rank === 1 ? ["attach", repeat(20, ...kernel(4)), "detach", repeat(80, ...kernel(4))] : ["attach", repeat(100, ...kernel(2))];
  await withReport(await ranks((rank) => [...evenSpans, ...stepsOf(rank)]), async (page, report) => {
    const sentence = "rank 1 spends 2.0 times the median in gemm on the GPU";
    assert.equal(await text(page, ".straggler li"), sentence);
    assert(report.includes(`straggler: ${sentence}`), report);
    assert.match(report, /highest +est\. gpu min +est\. gpu mean +est\. gpu max/);
    assert.match(report, /^gemm +4 .* rank 1 +200 ms +250 ms +400 ms$/m);

    assert(await page.locator("#ranks").getByRole("radio", { name: "GPU" }).isChecked());
    assert.deepEqual(await labels(page, "#heat .cell:not(.even)"), ["rank 1: 400 ms, 2.0× the median"]);
    assert.equal(await count(page, "#heat .cell[class*=hot]"), 1);
    assert.match(await text(page, "#ranks-help"), /scaled up/);
    await page.locator("#heat .cell").nth(1).click();
    assert.match(await text(page, "#card"), /GPU time covers 320 of 400 entries/);
  }, { args: ["--all"] });
});

test("the map opens on a straggler whose span is the smallest of 61, even if --top leaves it out", async () => {
  const runs = await ranks((rank) => [...evenSpans, span("sync", pass(rank === 3 ? 76 : 1))]);
  await withReport(runs, async (page) => {
    assert.match(await text(page, ".straggler"), /rank 3 .* in sync/);
    assert.equal((await texts(page, "#heat tbody th"))[0], "sync");
    assert.deepEqual(await labels(page, "#heat .hot-4"), ["rank 3: 76.0 ms, 76.0× the median"]);
    assert.match(await text(page, "#ranks-help"), /50 of 61 spans/);
  });
  await withReport(runs, async (page) => {
    assert.deepEqual(await texts(page, "#heat tbody th"), ["sync", "even59"]);
  }, { args: ["--top", "1"] });
});

test("a row far down, or a cell of the heat map, brings its distribution into view", async () => {
  const runs = await ranks(() => evenSpans);
  for (const options of [{ viewport: { width: 1360, height: 640 } }, { viewport: { width: 900, height: 640 } }, PHONE]) {
    await withReport(runs, async (page) => {
      await spanButton(page, "even40").click();
      assert.equal(await text(page, "#card h2"), "even40");
      await assertInView(page, "#card figure");
      await page.locator("#heat .cell").last().click();
      assert.equal(await text(page, "#card h2"), "even10");
      await assertInView(page, "#card h2");
      await assertInView(page, "#card figure");
    }, options);
  }
});

test("a frame gives the time that its span has been open", async () => {
  const steps = [span("serve", pass(1000)), open("serve"), open("stuck"), pass(9000)];
  await withReport([await recorded(steps)], async (page) => {
    assert.deepEqual(await texts(page, ".frame:not(.root)"), ["serve 1.00 s + 9.00 s open", "stuck 9.00 s open"]);
    await frame(page, "stuck").hover();
    assert.deepEqual(await facts(page.getByRole("tooltip")), { "Share of host time": "90.0%", "Still open for": "9.00 s" });
    assert.equal(await text(page, "#flame-note"), "");
  });
});

test("a parent that is as wide as its children on other threads says so", async () => {
  const steps = [span("query", pass(58), spawned("scan", pass(4000))), span("task", pass(3000))];
  await withReport([await recorded(steps)], async (page) => {
    assert.equal(await frame(page, "query").textContent(), "query 58.0 ms (4.06 s with children†)");
    assert.equal(await frame(page, "task").textContent(), "task 3.00 s");
    assert.match(await text(page, "#flame-note"), /^† Its children ran on other threads/);
    await frame(page, "query").hover();
    assert.equal((await facts(page.getByRole("tooltip")))["With children on other threads"], "4.06 s");
  });
});

test("the flame graph finds a span as the table spells it, gives its share of the zoom, and Esc zooms out", async () => {
  const forward = (phase, ms) => span({ name: "forward", phase }, span("attn", span("matvec", pass(ms)), pass(ms)), span("matvec", pass(ms)), pass(ms));
  await withReport([await recorded([forward("decode", 10), forward("prefill", 15)])], async (page) => {
    const search = page.getByLabel("Highlight frames");
    await frame(page, "forward phase=decode").click();
    assert((await spanNames(page)).includes("matvec phase=decode"));
    await search.fill("matvec phase=decode");
    assert.deepEqual(await texts(page, ".match bdi"), ["matvec", "matvec"]);
    assert.match(await text(page, "#flame-status"), /^2 frames, 50\.0% of the zoomed view\./);

    await press(page, "Enter");
    assert.match(await text(page, "#flame-status"), /^1 frame, 100\.0% of the zoomed view, and 1 outside it\./);
    await press(page, "Escape");
    assert.deepEqual([await crumbs(page), await search.inputValue()], [["all spans"], "matvec phase=decode"]);
    assert.match(await text(page, "#flame-status"), /^2 frames, 20\.0% of host time/);
    await assertWidth(page, "forward phase=decode", 0.4);
  });
});

test("async spans sort by their latency, and have the text report's table of calls", async () => {
  const steps = [repeat(50, awaited("quick", 1)), repeat(5, awaited("slow", 1900)), span("plain", pass(30))];
  await withReport([await recorded(steps)], async (page, report) => {
    await spanButton(page, "p99").click();
    assert.deepEqual(await spanNames(page), ["slow", "plain", "quick"]);
    const { Calls, p99 } = await spanRow(page, "slow");
    assert.deepEqual([Calls, p99], ["5", "1.90 s"]);
    assert.match(await text(page, "#spans-help"), /latency of a call/);

    const lines = report.slice(report.indexOf("async span")).split("\n").slice(1, 3);
    assert.deepEqual(await texts(page, "#async-spans tbody tr > *"), lines.flatMap((line) => line.split(/ {2,}/)));
    await heading(page, "#async-spans", "slow").click();
    assert.deepEqual(await texts(page, "#card :is(h2, h3)"), ["slow", "latency", "host time"]);
  });
});

test("long kernel names can be told apart, wherever they differ", async () => {
  const name = (middle, end) => `void cutlass::Kernel<cutlass_80_tensorop_${middle}_gemm_relu_bf16_256x128_32x3_nn_align8>(Params, ${end})`;
  const names = [1, 2, 3].flatMap((at) => [name("s16816", at), name(`s${at}688`, 0)]);
  const steps = [...names, ...["a", "b"].map((phase) => ({ name: name("h", 9), phase }))].map((fields) => span(fields, pass(1)));
  await withReport(await ranks(() => steps), async (page, report) => {
    for (const place of ["#spans-body th bdi", "#heat tbody th"]) {
      const shown = await texts(page, place);
      assert.equal(new Set(shown).size, 8, String(shown));
      for (const one of shown) assert(report.includes(`${one}  `), `${one} is not in ${report}`);
      const isCut = (all) => all.some((one) => one.scrollWidth > one.clientWidth || one.scrollHeight > one.clientHeight + 1);
      assert(!(await page.locator(place).evaluateAll(isCut)), place);
    }
    await page.getByLabel("Filter spans").fill("s2688_gemm_relu_bf16");
    await page.locator("#spans-body button").click();
    assert.equal(await text(page, "#card h2"), name("s2688", 0));
  });
});

test("memory sorts by its bytes, begins at the highest peak, and is on the span's card", async () => {
  const small = Array.from({ length: 70 }, (_, at) => span(`op${at}`, repeat(at + 1, { allocate: 900 * 1024 }), pass(2)));
  await withReport([await recorded([...small, span("cache", { allocate: 3 * MIB }, pass(1))])], async (page) => {
    const first = async () => (await texts(page, "#memory-by-span tbody th"))[0];
    assert.deepEqual([await first(), await texts(page, "#memory-by-span [aria-sort]")], ["cache", ["Peak"]]);
    await heading(page, "#memory-by-span", "cache").click();
    assert.match(await text(page, "#card"), /device memory peaked at 3\.00 MiB/);
    await heading(page, "#memory-by-span", "Total").click();
    assert.equal(await first(), "op69");
    await heading(page, "#memory-by-span", "Total").click();
    assert.equal(await first(), "op0");
  });
});

test("an empty or a disabled run gets the text report's advice", async () => {
  const plain = (words) => words.replace(/^- |`/gm, "").replace(/\s+/g, " ").trim();
  for (const [enabled, gist] of [[true, /global filter/], [false, /is disabled/]]) {
    // A profiler that is off writes no report, so that one is the other's with its switch turned.
    const run = { ...(await recorded([])), enabled };
    await withReport([run], async (page, report) => {
      assert.match(report, gist);
      assert.equal(plain(await text(page, "#empty")), `Nothing was recorded ${plain(report.slice(report.indexOf("\n")))}`);
      assert.equal(await count(page, "section:visible"), 0);
    });
  }
});

test("print has every row, and the screen gets its pages back", async () => {
  await withReport([await recorded(evenSpans)], async (page) => {
    await page.evaluate(() => addEventListener("beforeprint", () => (window.printedRows = document.querySelectorAll("#spans-body tr").length)));
    const sheets = String(await page.pdf()).match(/\/Type \/Page\b/g).length;
    assert.deepEqual([await page.evaluate(() => window.printedRows), sheets > 1], [60, true]);
    assert.equal((await spanNames(page)).length, 20);
  });
});
