// Slow calls on a static page.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withReport } from "./browser.js";
import { PHONE, TOUCH, count, download, eventually, facts, labels, overflows, press, redTexts, tabTo, text, texts } from "./reader.js";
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
  is_stall: true,
  parts: [part("attention", 300, 20), part("step", 100, 60), part("load", 90, 85, { entries: 2, elsewhere_ns: 90 * MS })],
  links: [{ name: "request", details: { id: "77" } }],
  links_left_out: 2,
  tracks: ["main", "waits"],
  slices: [[1, 0, 0, 400 * MS], [0, 0, 100 * MS, 300 * MS], [2, 1, 0, 50 * MS], [2, 1, 40 * MS, 40 * MS]],
  ...more,
});

/** An async request of 450 ms, which is no stall. Its two children's calls overlap without nesting. */
const request = (number, more = {}) => ({
  name: "request",
  target: "model",
  details: { id: `r${number}` },
  process: "process-null",
  number,
  thread: "worker",
  start_unix_ns: 1_700_000_001e9,
  duration_ns: 450 * MS,
  usual_ns: 100 * MS,
  is_stall: false,
  parts: [part("(between polls)", 449, 99, { entries: 0 }), part("queue", 0.5, 0.5, { calls_ns: 300 * MS }), part("stream", 0.0026, 0.002, { calls_ns: 200 * MS })],
  tracks: ["calls"],
  slices: [[1, 0, 0, 300 * MS], [2, 0, 250 * MS, 200 * MS]],
  ...more,
});

const run = (...slow_calls) => [{ ...snapshot(training()), slow_calls }];
const headlines = (page) => texts(page, "#calls > li > button");
const openHeadlines = (page) => texts(page, '.calls [aria-expanded="true"]');
const names = async (page, list) => (await texts(page, `${list} > li > button`)).map((line) => line.split(" took")[0]);
const callButton = (page, name) => page.getByRole("button", { name: `${name} took` });
const openFirst = (page) => page.locator("#calls > li > button").first().click();
const rows = (page) => page.locator(".calls tr").evaluateAll((all) => all.map((row) => [...row.cells].map((cell) => cell.textContent)));

test("a run with no stall has no such section", () =>
  withReport(run(stall({ is_stall: false })), async (page) => assert(await page.locator("#slow").isHidden())));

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
  const steps = Array.from({ length: 40 }, (_, number) => stall({ number, start_unix_ns: number * 1000 * MS, duration_ns: (400 + number) * MS }));
  const bare = { name: "load", target: "model", duration_ns: 50 * MS, usual_ns: 10 * MS };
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

test("stalls are in the order of their extra time, whether or not they are async", () => {
  const [taken] = run(stall(), request(2, { is_stall: true, duration_ns: 500 * MS }));
  // Each call of this series was polled twice, for an instant, which makes the series async.
  const [polls] = snapshot([{ name: "request", self: 100 }]).spans;
  taken.spans.push({ ...polls, closed: 50, lifetime_ns: 5000 * MS });
  return withReport([taken], async (page) => assert.deepEqual(await names(page, "#calls"), ["request id=r2", "step id=7"]));
});

test("an open stall lists the calls that waited for it, and each opens and leads back", async () => {
  const otherProcess = request(4, { waited_for: 1, process: "another" });
  const calls = [stall(), request(2, { waited_for: 1 }), request(3, { waited_for: 1, duration_ns: 460 * MS }), otherProcess];
  for (const options of [{}, TOUCH]) {
    await withReport(run(...calls), async (page) => {
      assert.deepEqual([await text(page, "#slow-status"), await names(page, ".calls")], ["1 stall", ["step id=7"]]);
      await openFirst(page);
      assert.deepEqual(await names(page, ".waiters ul"), ["request id=r3", "request id=r2"]);

      await callButton(page, "request id=r2").click();
      await page.reload();
      assert.deepEqual(await labels(page, ".lanes"), ["a usual call", "calls"]);
      assert.equal((await download(page, "Download this call for Perfetto")).name, "slow-call-2.pftrace");
      assert(!(await overflows(page)));

      await page.getByRole("link", { name: "Open the stall that it waited for" }).click();
      assert.deepEqual(await labels(page, ".lanes"), ["a usual call", "main", "waits"]);
      assert.match(await text(page, ":focus"), /^step id=7 took/);
      await page.goBack();
      await eventually(async () => (await openHeadlines(page)).join(), /^request id=r2 took[^]*worker\)$/);
      await callButton(page, "request id=r2").click();
      assert.match((await openHeadlines(page)).join(), /^step id=7 took/);

      await page.getByRole("button", { name: "Show", exact: true }).click();
      assert.deepEqual(await names(page, "#longest-calls"), ["request id=r4"]);
    }, options);
  }
});

test("an async child has its whole length among the parts, and a lane of its own where it overlaps another", () =>
  withReport(run(request(2, { is_stall: true })), async (page) => {
    await openFirst(page);
    assert.deepEqual(await rows(page), [
      ["Part", "Whole calls", "Entries", "Self time", "Usually"],
      ["(between polls)", "", "", "449 ms", "99.0 ms"],
      ["queue", "300 ms", "1", "500 µs", "500 µs"],
      ["stream", "200 ms", "1", "2.60 µs", "2.00 µs"],
    ]);
    const [queue, stream] = await Promise.all(["queue", "stream"].map((name) => page.locator(".slice", { hasText: name }).boundingBox()));
    assert(stream.y >= queue.y + queue.height && stream.x < queue.x + queue.width);
  }));

test("the longest calls of a healthy run are folded, raise no alarm, and open like any other", () =>
  withReport(run(request(2), request(3, { usual_ns: null, duration_ns: 470 * MS, waited_for: 99 })), async (page) => {
    assert.deepEqual([await text(page, "#longest-status"), await count(page, ".calls li")], ["2 calls", 0]);
    await page.getByRole("button", { name: "Show", exact: true }).click();
    assert.deepEqual(await names(page, "#longest-calls"), ["request id=r3", "request id=r2"]);
    assert.doesNotMatch(await text(page, "body"), /stall|slow/i);
    assert.deepEqual(await redTexts(page), []);

    // This call has no usual time, and the stall that it waited for is not in the snapshot.
    await callButton(page, "request id=r3").click();
    assert.deepEqual([await labels(page, ".lanes"), await texts(page, ".calls a")], [["calls"], ["Download this call for Perfetto"]]);
    await page.getByRole("button", { name: "Hide" }).click();
    const address = page.url();
    await page.goto("about:blank");
    await page.goto(address);
    assert.deepEqual(await names(page, "#longest-calls"), ["request id=r3"]);
    const { y, height } = await page.locator(".waterfall").boundingBox();
    assert(y > 0 && y + height < page.viewportSize().height);
  }));

test("the lists of waiters and of the longest calls are capped, and say so", () => {
  const many = (first, more) => Array.from({ length: 40 }, (_, at) => request(first + at, more));
  return withReport(run(stall(), ...many(100, { waited_for: 1 }), ...many(200)), async (page) => {
    await openFirst(page);
    assert.deepEqual([await count(page, ".waiters li"), await text(page, ".waiters > .help")], [10, "30 more are not listed."]);
    assert.equal(await text(page, "#longest-status"), "30 of 40 calls");
  });
});

test("an address of a call that the report lacks says so", () =>
  withReport(run(), async (page) => {
    await page.evaluate(() => (location.hash = "call=abc"));
    await eventually(() => text(page, "#slow"), /The address names a call that is not in this report\./);
    await page.getByRole("button", { name: "Dismiss" }).click();
    assert(await page.locator("#slow").isHidden());
  }));
