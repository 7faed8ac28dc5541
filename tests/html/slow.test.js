// Slow calls, on a static page and on the live one.

import assert from "node:assert/strict";
import { test } from "node:test";

import { recorded, withPage, withReport } from "./browser.js";
import { awaited, pass, repeat, span, startPuppet } from "./puppet.js";
import { PHONE, count, download, eventually, facts, labels, overflows, press, tabTo, text, texts } from "./reader.js";
import { MS, snapshot, training } from "./snapshots.js";

const HOSTILE = `</script><img src=x onerror=alert(1)>"'&\u202e`;
const SHOWN = HOSTILE.replace("\u202e", "\\u{202e}");

const part = (name, self, usual, more = {}) => ({ name, target: "model", entries: 1, self_ns: self * MS, usual_ns: usual * MS, ...more });

/** A step of 400 ms, of which `attention` took 300, while `load` ran twice at once on another track. */
const stall = (more = {}) => ({
  name: "step",
  target: "model",
  details: { id: "7" },
  process: "process-null",
  number: 1,
  thread: "main",
  start_unix_ns: 1_700_000_001e9,
  duration_ns: 400 * MS,
  usual_ns: 80 * MS,
  parts: [part("attention", 300, 20), part("step", 100, 60), part("load", 90, 85, { entries: 2, elsewhere_ns: 90 * MS })],
  links: [{ name: "request", details: { id: "77" } }],
  links_left_out: 2,
  tracks: ["main", "waits"],
  slices: [[1, 0, 0, 400 * MS], [0, 0, 100 * MS, 300 * MS], [2, 1, 0, 50 * MS], [2, 1, 40 * MS, 40 * MS]],
  ...more,
});

const run = (...slow_calls) => [{ ...snapshot(training()), slow_calls }];
const headlines = (page) => texts(page, "#calls > li > button");
const openFirst = (page) => page.locator("#calls > li > button").first().click();
const rows = (page) => page.locator("#calls tr").evaluateAll((all) => all.map((row) => [...row.cells].map((cell) => cell.textContent)));

test("a run with no stall has no such section", () =>
  withReport(run(stall({ usual_ns: 390 * MS })), async (page) => assert(await page.locator("#slow").isHidden())));

test("a stall has the text report's sentences, and opens as a waterfall with its parts and links", () =>
  withReport(run(stall()), async (page, report) => {
    const clauses = await texts(page, "#calls > li > button, .clauses li");
    assert.equal(clauses.length, 4);
    assert(report.includes(`slow call: ${clauses.join("\n           ")}\n`), report);
    assert.equal((await texts(page, "#contents a"))[0], "Slow calls");
    assert.equal(await count(page, ".waterfall"), 0);

    await tabTo(page, "#calls button");
    await press(page, "Enter");
    assert.deepEqual(await labels(page, ".lanes"), ["a usual call", "main", "waits"]);
    const boxes = await Promise.all((await page.locator(".slice").all()).map((slice) => slice.boundingBox()));
    const [, step, attention, load, otherLoad] = boxes;
    const places = boxes.map(({ x, width }) => [x - step.x, width].map((pixels) => Math.round((pixels / step.width) * 400)));
    assert.deepEqual(places, [[0, 80], [0, 400], [100, 300], [0, 50], [40, 40]]);
    assert(attention.y >= step.y + step.height && otherLoad.y >= load.y + load.height);
    await page.locator(".slice").nth(2).hover();
    assert.deepEqual(await facts(page.locator("#tooltip")), { Took: "300 ms", "Began after": "100 ms", On: "main" });

    assert.deepEqual(await rows(page), [
      ["Part", "Entries", "Self time", "Usually", "Meanwhile"],
      ["attention", "1", "300 ms", "20.0 ms", ""],
      ["step", "1", "100 ms", "60.0 ms", ""],
      ["load", "2", "90.0 ms", "85.0 ms", "90.0 ms"],
    ]);
    assert.deepEqual(await texts(page, ".links li"), ["request id=77", "2 more"]);

    const { name, bytes } = await download(page, "Download this call for Perfetto");
    assert.equal(name, "slow-call-1.pftrace");
    assert(bytes[0] === 0x0a && bytes.includes("slow call 1") && bytes.includes("attention"));

    await page.reload();
    assert.equal(await count(page, ".waterfall"), 1);
    await page.goBack();
    await eventually(() => count(page, ".waterfall"), 0);
  }));

test("the keyboard reaches each slice of a waterfall, on every track", () =>
  withReport(run(stall()), async (page) => {
    await openFirst(page);
    await tabTo(page, ".slice");
    const tip = async () => [await text(page, "#tooltip strong"), ...Object.values(await facts(page.locator("#tooltip")))];
    assert.deepEqual(await tip(), ["step", "400 ms", "0 s", "main"]);
    await press(page, "ArrowRight", "ArrowRight");
    assert.deepEqual(await tip(), ["load", "50.0 ms", "0 s", "waits"]);
    await press(page, "End", "ArrowRight");
    assert.deepEqual(await tip(), ["load", "40.0 ms", "40.0 ms", "waits"]);
  }));

test("details, names and threads stay text, and fit a phone", () => {
  const long = "x".repeat(500);
  const hostile = stall({
    details: { [HOSTILE]: HOSTILE, long },
    thread: HOSTILE,
    tracks: [HOSTILE, long],
    parts: [part(HOSTILE, 300, 20), part(long, 100, 60), part("load", 90, 85)],
    links: [{ name: HOSTILE, details: { id: HOSTILE, long } }],
  });
  return withReport(run(hostile), async (page) => {
    await openFirst(page);
    assert((await headlines(page))[0].startsWith(`step ${SHOWN}=${SHOWN} long=${long} took`));
    assert.equal((await labels(page, ".lanes"))[1], SHOWN);
    assert.equal((await rows(page))[1][0], SHOWN);
    assert.equal((await texts(page, ".links li"))[0], `${SHOWN} id=${SHOWN} long=${long}`);
    await page.locator(".slice").nth(2).hover();
    assert.equal(await text(page, "#tooltip strong"), SHOWN);
    assert.equal(await count(page, "img"), 0);
    assert(!(await overflows(page)));
  }, PHONE);
});

test("many stalls are capped, and one series does not crowd out another", () => {
  const steps = Array.from({ length: 40 }, (_, number) => stall({ number, duration_ns: (400 + number) * MS }));
  const bare = { name: "load", target: "model", duration_ns: 50 * MS, usual_ns: 20 * MS };
  return withReport(run(...steps, bare), async (page) => {
    assert.equal(await text(page, "#slow-status"), "12 of 41 stalls");
    assert.equal((await headlines(page)).length, 3);
    await page.getByRole("button", { name: "Show all 12" }).click();
    const all = await headlines(page);
    assert.match(all[0], /^step id=7 took 439 ms/);
    assert.match(all[1], /^load took 50\.0 ms/);
    await page.locator("#calls > li > button").last().click();
    await page.getByRole("button", { name: "Show fewer" }).click();
    assert.deepEqual(await headlines(page), [...all.slice(0, 3), all[11]]);
  });
});

test("the stall that others waited for comes before them", async () => {
  const steps = (batch, request) => [span("batch", pass(batch)), awaited("request", request)];
  const taken = await recorded([repeat(20, ...steps(5, 50)), ...steps(400, 700)], { TRACING_GPU_TIMELINE: "on" });
  await withReport([taken], async (page) => {
    assert.deepEqual((await headlines(page)).map((line) => line.split(",")[0]), ["batch took 400 ms", "request took 700 ms"]);
  });
});

test("each window of the live page has its own stalls, and the open one outlasts a refresh and its window", async () => {
  const puppet = await startPuppet({ TRACING_GPU_LISTEN: 0, TRACING_GPU_DETAILS: "id" });
  const fetched = async (path) => Buffer.from(await (await fetch(`http://${puppet.address}${path}`)).arrayBuffer());
  const batch = (id, ms) => span({ name: "batch", id }, span("kv_alloc", pass(ms)), pass(4));
  async function quiet(seconds) {
    for (let done = 0; done < seconds; done++) {
      await puppet.run(repeat(10, batch("usual", 1)), pass(950));
      await fetched("/report.txt");
    }
  }
  const ids = async (page) => (await headlines(page)).map((line) => line.match(/^batch id=(.*) took/)[1]);
  try {
    await quiet(2);
    await puppet.run(batch("early", 900));
    await quiet(20);
    await puppet.run(batch(HOSTILE, 400));
    await withPage(`http://${puppet.address}/`, async (page) => {
      assert.deepEqual(await ids(page), ["early", SHOWN]);
      await page.getByRole("radio", { name: "10 s" }).check();
      await eventually(() => ids(page), [SHOWN]);
      await openFirst(page);
      assert.match(page.url(), /call=[0-9a-f]+/);

      const { bytes } = await download(page, "Download this call for Perfetto");
      assert(bytes.includes(HOSTILE) && !bytes.includes("early"));
      const timeline = await download(page, "Download the timeline");
      assert(timeline.name === "timeline.pftrace" && timeline.bytes.includes("early"));
      assert(JSON.parse(await fetched("/page.json")).slow.calls.every(({ file }) => file === null));

      await quiet(20);
      await eventually(() => text(page, "#calls .help"), /no longer among the slow calls/);
      assert.deepEqual((await rows(page))[1].slice(0, 3), ["kv_alloc", "1", "400 ms"]);
      await openFirst(page);
      assert(await page.locator("#slow").isHidden());
    });
  } finally {
    await puppet.kill();
  }
});
