// The live page, served by a real process on loopback.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { awaited, hung, open, pass, repeat, span } from "./puppet.js";
import {
  PHONE, count, crumbs, eventually, facts, frame, overflows, press, redTexts, spanButton, spanNames, text, texts,
} from "./reader.js";
import { WITH_DETAILS, WITH_OUTAGE, choose, entries, fiveSeconds, plot, second, withService, withSuccessor, work } from "./service.js";

/** Longer than the time between two refreshes. */
const QUIET_MS = 3000;

function countRequests(page) {
  const counts = { all: 0, open: 0, mostOpen: 0 };
  page.on("request", () => {
    counts.all++;
    counts.mostOpen = Math.max(counts.mostOpen, ++counts.open);
  });
  for (const end of ["requestfinished", "requestfailed"]) page.on(end, () => counts.open--);
  return counts;
}

test("a page that opens before any span fills itself in", () =>
  withService(() => {}, async (page, puppet) => {
    assert(await page.locator("#empty").isVisible());
    await fiveSeconds(puppet);
    await eventually(() => entries(page, "batch"), "50");
    assert.deepEqual(await texts(page, "#contents a"), ["Health", "Flame graph", "Over time", "Spans", "Longest calls"]);
    assert.match(await text(page, "#covered"), /^All 5\.00 s so far, up to \d\d:\d\d:\d\d UTC$/);
    assert(await page.locator("#empty").isHidden());

    await puppet.run("disable");
    await eventually(() => text(page, "#trouble"), /profiler is disabled/);
  }));

test("a service that has gone quiet points to the longer windows", () =>
  withService(async (puppet) => {
    await fiveSeconds(puppet);
    await work(puppet, 4, [pass(40_000)]);
  }, (page) => eventually(() => text(page, "#empty"), /in this time.*Choose a longer window, or Everything/s)));

test("the first screen says whether the service is healthy, and is red only when it is not", async () => {
  const request = (phase, ms) => awaited({ name: "request", phase }, ms);
  const healthy = [repeat(6, request("chat", 100)), repeat(2, request("code", 150)), repeat(20, span("batch", pass(5)))];
  const overview = async (page) => (await texts(page, "#outermost li:first-child :is(button, b, dd span)")).join("|");
  for (const options of [{}, PHONE]) {
    await withService(async (puppet) => {
      // A span that never ends is around all the others, and one batch stalls.
      await puppet.run(open("main"));
      await work(puppet, 4, healthy);
      await work(puppet, 1, [span("batch", pass(1000))]);
    }, async (page, puppet) => {
      assert.equal(await text(page, "h1"), "inference");
      assert.deepEqual(await texts(page, "#outermost button"), ["request", "batch"]);
      assert.equal(await overview(page), "request|6.40/s|32 calls|0.0%|0 calls|150 ms||0|");
      assert.equal(await text(page, "#trend-status"), "request phase=chat");
      assert(await page.locator("#slow").isVisible());
      assert.deepEqual([await text(page, "#health"), await redTexts(page)], ["Nothing is stuck, and no outermost call failed.", []]);
      const { y, height } = await page.locator("#outermost li").first().boundingBox();
      assert(y + height < page.viewportSize().height && !(await overflows(page)));

      await work(puppet, 1, [repeat(8, span({ name: "request", phase: "chat" }, "fail", pass(125)))]);
      await eventually(() => redTexts(page), ["20.0% of the calls of request failed.", "20.0%", "8 calls"]);

      await work(puppet, 1, [hung({ name: "request", phase: "code", id: "<i>77" }, hung("fetch")), pass(33_000)]);
      const story = "request phase=code id=<i>77 has taken 33.0 s so far, usually 150 ms; it is waiting in fetch";
      await eventually(() => texts(page, "#findings > :first-child :is(h2, li)"), ["Stuck call", story]);
      assert.match(await overview(page), /\|1\|1 stuck$/);
      assert.match(await text(page, "#health"), /^Some calls are stuck\./);
      assert(!(await overflows(page)));
    }, { ...options, env: { OTEL_SERVICE_NAME: "inference", ...WITH_DETAILS } });
  }
});

test("the title is the service's name, from either variable of OpenTelemetry", async () => {
  const OTEL_RESOURCE_ATTRIBUTES = "team=ml, service.name = c++%2C%20chat&co ,my.service.name=other";
  for (const [env, title] of [
    [{ OTEL_RESOURCE_ATTRIBUTES }, "c++, chat&co"],
    [{ OTEL_RESOURCE_ATTRIBUTES, OTEL_SERVICE_NAME: "inference" }, "inference"],
    [{ OTEL_RESOURCE_ATTRIBUTES: "service.name=,nonsense", OTEL_SERVICE_NAME: " " }, "tracing-gpu-puppet"],
  ]) {
    await withService(() => {}, async (page) => assert.equal(await text(page, "h1"), title), { env });
  }
});

test("the verdict on health counts the failures of inner spans, and misses no outermost span", () => {
  const jobs = ["a", "b", "c", "d"].map((name) => span(name, span("retry", "fail"), pass(200)));
  return withService((puppet) => work(puppet, 1, [...jobs, span("login", pass(1)), span("ping", pass(1))]), async (page, puppet) => {
    assert.equal(await text(page, "#health"), "Nothing is stuck, and no outermost call failed. 4 calls of inner spans failed.");
    assert.deepEqual(await texts(page, "#outermost button"), ["a", "b", "c", "d"]);
    await puppet.run(span("login", "fail", pass(1)));
    await eventually(() => text(page, "#health"), "50.0% of the calls of login failed.");
    assert.deepEqual(await texts(page, "#outermost button"), ["a", "b", "c", "d", "login"]);
  });
});

test("parameters that another program adds to the address are ignored", async () => {
  for (const [path, covered] of [["/?utm_source=x&span=%00", /^The last 60\.0 s/], ["/?", /^The last 60\.0 s/], ["/?fbclid&last=10s", /^The last 10\.0 s/]]) {
    await withService((puppet) => work(puppet, 9, [repeat(10, ...second())]), async (page) => assert.match(await text(page, "#covered"), covered), { path });
  }
});

test("a refresh keeps the sort, the searches, the zoom, the choice, the focus, selected text and the scroll", () => {
  const jobs = Array.from({ length: 15 }, (_, at) => span(`job${at}`, pass(1 + at)));
  return withService((puppet) => work(puppet, 2, [...second(), ...jobs]), async (page, puppet) => {
    await frame(page, "attn").click();
    await page.getByLabel("Highlight frames").fill("att");
    await page.getByLabel("Filter spans").fill("job");
    await spanButton(page, "Self").click();
    await spanButton(page, "job3").click();
    await page.locator("#spans-body tr", { hasText: "job3" }).locator("td bdi").first().evaluate((cell) => {
      getSelection().setBaseAndExtent(cell.firstChild, 0, cell.firstChild, cell.firstChild.length);
    });
    await page.evaluate(() => scrollTo(0, 640));
    const top = async () => (await page.locator("#spans").boundingBox()).y;
    const before = await top();

    // The chosen row overtakes all the others, and a new span comes before the zoomed one in the tree.
    await puppet.run(repeat(10, span("job3", pass(50))), span("aaa", span("deep", span("deeper", pass(3000)))));
    await eventually(() => entries(page, "job3"), "12");
    assert.deepEqual((await spanNames(page)).slice(0, 2), ["job3", "job14"]);
    assert.equal((await spanNames(page)).length, 15);
    assert.deepEqual(await crumbs(page), ["all spans", "batch", "attn"]);
    assert.deepEqual(await texts(page, ".match bdi"), ["attn"]);
    assert.deepEqual([await text(page, "#card h2"), await text(page, ":focus")], ["job3", "job3"]);
    assert.equal(await page.evaluate(() => String(getSelection())), "12");
    assert.equal(await top(), before);
  }, { viewport: { width: 1360, height: 600 } });
});

test("the focus stays on its step of a plot, and in the plot when that step has left the window", () =>
  withService(async (puppet) => {
    for (let calls = 1; calls <= 12; calls++) await work(puppet, 1, [repeat(calls, span("batch", pass(10))), pass(1000 - 10 * calls)]);
  }, async (page, puppet) => {
    const focusedEntries = () => page.evaluate(() => document.activeElement.ariaLabel?.match(/Entries (\d+)/)[1]);
    await plot(page, "Entries").locator(".column").first().focus();
    await press(page, "End");
    await work(puppet, 1, [repeat(20, span("batch", pass(50)))]);
    await eventually(() => entries(page, "batch"), "92");
    assert.equal(await focusedEntries(), "12");

    await page.evaluate(() => scrollTo(0, 0));
    await work(puppet, 1, [repeat(7, span("batch", pass(10))), pass(9930)]);
    await eventually(() => entries(page, "batch"), "7");
    assert.deepEqual([await focusedEntries(), await page.evaluate(() => scrollY)], ["7", 0]);
  }, { path: "/?last=10s", viewport: { width: 1360, height: 400 } }));

// A new outermost span or a stall would add to the page above the flame graph, and move it from under the pointer.
test("typing and a tooltip go on through a refresh, and the first span stays chosen when it is overtaken", () =>
  withService((puppet) => work(puppet, 5, [...second(), span("other")]), async (page, puppet) => {
    await page.getByLabel("Filter spans").pressSequentially("bch");
    await press(page, "ArrowLeft", "ArrowLeft");
    await frame(page, "batch").hover({ position: { x: 10, y: 10 } });
    await puppet.run(...second(), span("other", pass(2200)));
    await page.keyboard.type("a");
    await eventually(() => text(page, "#tooltip strong"), "other");
    await page.keyboard.type("t");
    assert.deepEqual(await spanNames(page), ["batch"]);
    assert.equal(await text(page, "#card h2"), "batch");
  }, { env: { TRACING_GPU_TIMELINE: "off" } }));

test("each window has its own figures, says what it covers, and is kept in the address", () =>
  withService(async (puppet) => {
    await puppet.run(span("start_up", pass(1_000_000)));
    await work(puppet, 9, [repeat(100, ...second())]);
    await work(puppet, 64, second());
  }, async (page) => {
    const shown = async () => [(await text(page, "#covered")).split(",")[0], await entries(page, "batch")];
    assert.deepEqual(await shown(), ["The last 60.0 s", "600"]);
    await choose(page, "15 min");
    await eventually(shown, ["The last 864 s", "8,640"]);
    await choose(page, "Everything");
    await eventually(shown, ["All 32.7 min so far", "9,640"]);
    await spanButton(page, "start_up").click();
    await choose(page, "10 s");
    await eventually(shown, ["The last 10.0 s", "100"]);
    assert.match(await text(page, "#card"), /^start_up\s+It recorded nothing in this time/);

    await page.reload();
    await eventually(shown, ["The last 10.0 s", "100"]);
    assert.equal(await text(page, "#trend-status"), "start_up");
    await page.goBack();
    await eventually(shown, ["All 32.7 min so far", "9,640"]);
    assert(await page.getByRole("radio", { name: "Everything" }).isChecked());
  }));

test("the plots show a drift and a burst of errors where they happened", () =>
  withService(async (puppet) => {
    await work(puppet, 6, second(20));
    await work(puppet, 1, second(20, "fail"));
    await work(puppet, 3, second(80));
  }, async (page) => {
    await spanButton(page, "attn").click();
    await eventually(() => text(page, "#trend-status"), "attn");
    assert.deepEqual(await texts(page, "#plots figcaption"), [
      "Entries100 in all, at 10/s",
      "Host time of an entryp50p99max",
      "Errors10 in all, at 1/s",
    ]);
    const heights = await plot(page, "Errors").locator(".bar").evaluateAll((bars) => bars.map((bar) => bar.getBBox().height > 0));
    assert.deepEqual(heights, Array.from({ length: 10 }, (_, at) => at === 6));

    await plot(page, "Errors").locator(".column").nth(6).hover();
    const { Entries, Rate, Errors } = await facts(page.getByRole("tooltip"));
    assert.deepEqual([Entries, Rate, Errors], ["10", "10/s", "10"]);
    for (const [at, ms] of [[0, 20], [9, 80]]) {
      await plot(page, "Host time").locator(".column").nth(at).hover();
      const { p50, p99, max } = await facts(page.getByRole("tooltip"));
      for (const time of [p50, p99, max]) assert(Math.abs(parseFloat(time) / ms - 1) < 0.05, time);
    }
    const [start, end] = await page.locator(".line.p50").evaluate((line) => [0, 1e4].map((at) => line.getPointAtLength(at).y));
    const tick = (label) => plot(page, "Host time").getByText(label, { exact: true }).getAttribute("y");
    assert(Math.abs(start - (await tick("20 ms")) + 4) < 3 && end < (await tick("50 ms")) - 4, `${start} to ${end}`);
  }));

test("an async span's plots are of its calls and their latency", () =>
  withService((puppet) => work(puppet, 3, [repeat(2, awaited("fetch", 500))]), async (page) => {
    assert.deepEqual(await texts(page, "#plots h3"), ["Calls", "Latency", "Failed calls"]);
    await plot(page, "Latency").locator(".column").first().hover();
    const { Calls, p99 } = await facts(page.getByRole("tooltip"));
    assert.deepEqual([Calls, p99], ["2", "500 ms"]);
  }));

test("a paused or hidden page asks for nothing, and catches up afterwards", () =>
  withService(fiveSeconds, async (page, puppet) => {
    const requests = countRequests(page);
    // A browser with no window has no hidden tabs.
    const setHidden = (value) =>
      page.evaluate((value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
      }, value);
    const toggle = () => page.locator("#pause").click();
    const ways = [[toggle, toggle, "Paused", "50", "60"], [() => setHidden(true), () => setHidden(false), "Live", "60", "70"]];
    for (const [stop, resume, state, before, after] of ways) {
      await stop();
      await sleep(500);
      await eventually(() => requests.open <= 0, true);
      const asked = requests.all;
      await puppet.run(...second());
      await sleep(QUIET_MS);
      assert.deepEqual([requests.all, await entries(page, "batch"), await text(page, "#live-state")], [asked, before, state]);
      await resume();
      await eventually(() => entries(page, "batch"), after);
    }
  }));

test("a paused page plots another span over the same time, and fetches a window that is chosen", () =>
  withService((puppet) => work(puppet, 12, second()), async (page, puppet) => {
    await page.getByRole("button", { name: "Pause" }).click();
    const axis = () => plot(page, "Entries").getByRole("group").getAttribute("aria-label");
    const before = await axis();
    await work(puppet, 2, second(20, "fail"));
    await spanButton(page, "attn").click();
    await eventually(() => text(page, "#trend-status"), "attn");
    assert.deepEqual(await texts(page, "#plots figcaption > span"), ["120 in all, at 10/s", "p50p99max", "None"]);
    assert.deepEqual([await axis(), await entries(page, "batch")], [before, "120"]);

    await choose(page, "10 s");
    await eventually(() => entries(page, "batch"), "100");
    assert.deepEqual([await text(page, "#trend-status"), await text(page, "#live-state")], ["attn", "Paused"]);

    await work(puppet, 1, ["clear", ...second()]);
    await spanButton(page, "batch").click();
    await eventually(() => text(page, "#trouble"), /^The process has restarted or cleared its totals, and can no longer plot this time\./);
    assert.equal(await text(page, "#trend-status"), "attn is plotted until the process sends batch");
  }));

test("a window that cannot be fetched does not lend its name to the old figures", async () => {
  for (const isPaused of [true, false]) {
    await withService((puppet) => work(puppet, 12, second()), async (page, puppet) => {
      if (isPaused) await page.getByRole("button", { name: "Pause" }).click();
      await puppet.kill();
      await page.getByRole("radio", { name: "10 s" }).click();
      await eventually(() => text(page, "#trouble"), /^The process is not answering\..* The time that you chose could not be fetched\./);
      assert(await page.getByRole("radio", { name: "1 min" }).isChecked());
      assert.deepEqual([await entries(page, "batch"), new URL(page.url()).hash], ["120", ""]);

      await withSuccessor(puppet, async (successor) => {
        await work(successor, 20, second());
        await choose(page, "10 s");
        await eventually(async () => [await entries(page, "batch"), await text(page, "#trouble")], ["100", ""]);
      });
    }, WITH_OUTAGE);
  }
});

test("every time of day is the process's, in UTC, wherever the reader is and whatever their clock says", () =>
  withService(fiveSeconds, async (page) => {
    await page.clock.setFixedTime(Date.now() + 5 * 3600e3);
    await page.reload();
    await plot(page, "Entries").locator(".column").last().hover();
    const clocks = [...(await text(page, "body")).matchAll(/(\d\d):(\d\d):(\d\d)( UTC)?/g)];
    assert.equal(clocks.length, 9);
    for (const [clock, hours, minutes, seconds, zone] of clocks) {
      const age = (Date.now() / 1000 - (hours * 3600 + minutes * 60 + Number(seconds))) % 86_400;
      assert(zone && age < 600, clock);
    }
  }, { timezoneId: "Asia/Kathmandu" }));

test("a line tells of a clear, and of a restart between two refreshes", () =>
  withService(fiveSeconds, async (page, puppet) => {
    await work(puppet, 1, second());
    await eventually(() => entries(page, "batch"), "60");
    assert.doesNotMatch(await text(page, "body"), /restarted|cleared/);
    await puppet.run("clear");
    await eventually(() => text(page, "body"), /The process cleared its totals between [\d:]+ UTC and [\d:]+ UTC\./);

    await puppet.kill();
    await withSuccessor(puppet, async (successor) => {
      for (const total of ["10", "20"]) {
        await work(successor, 1, second());
        await eventually(() => entries(page, "batch"), total);
        assert.match(await text(page, "#break"), /^The process restarted between [\d:]+ UTC and [\d:]+ UTC\./);
      }
    });
  }, WITH_OUTAGE));

test("a process that hangs is asked once at a time, and is reported until it answers", () =>
  withService(fiveSeconds, async (page, puppet) => {
    await page.waitForEvent("requestfinished");
    const requests = countRequests(page);
    puppet.signal("SIGSTOP");
    await choose(page, "10 s");
    await spanButton(page, "attn").click();
    await eventually(() => text(page, "#trouble"), /^The process has not answered for 10 s\. These figures are from \d/);
    assert.equal(requests.mostOpen, 1);
    puppet.signal("SIGCONT");
    await eventually(() => text(page, "#live-state"), "Live");
    assert.deepEqual([await text(page, "#trouble"), await text(page, "#trend-status")], ["", "attn"]);
  }));

test("a process that ends leaves its last figures, and the page takes up with its successor", () =>
  withService(fiveSeconds, async (page, puppet) => {
    await spanButton(page, "attn").click();
    await puppet.finish();
    await eventually(() => text(page, "#trouble"), /^The process is not answering\..*keeps trying/);
    assert.deepEqual([await text(page, "#live-state"), await entries(page, "batch")], ["No answer", "50"]);

    await withSuccessor(puppet, async (successor) => {
      await work(successor, 2, second());
      await eventually(() => entries(page, "batch"), "20");
      assert.deepEqual([await text(page, "#trouble"), await text(page, "#trend-status")], ["", "attn"]);
    });
  }, WITH_OUTAGE));

test("an address with nonsense in it shows the default view, and may ask for a window of its own", () =>
  withService(fiveSeconds, async (page, puppet) => {
    await work(puppet, 1, second(30));
    await eventually(() => frame(page, "attn").getAttribute("aria-label"), /^attn, 700 ms/);
    assert.match(await text(page, "#covered"), /^The last 3\.00 s/);
    assert.deepEqual([await text(page, "#card h2"), await text(page, "#trouble")], ["batch", ""]);
  }, { path: "/?last=3s#span=<b>&last=%00&zoom=__proto__&spans.sort=-&spans.page=-9&theme=url(x)&flame.clock=constructor" }));

test("hostile labels stay text, whether they come with the page or with a refresh", async () => {
  const labels = ["</script><script>alert(1)</script>", "<img src=x onerror=alert(2)>", "\"'><svg onload=alert(3)>", "/*DATA*/ $& &amp;"];
  const request = (phase) => span({ name: "request", phase }, pass(500), "fail");
  for (const options of [{}, PHONE]) {
    await withService((puppet) => work(puppet, 1, labels.slice(0, 2).map(request)), async (page, puppet) => {
      await work(puppet, 1, labels.slice(2).map(request));
      const names = labels.map((label) => `request phase=${label}`);
      await eventually(async () => (await spanNames(page)).sort(), names.toSorted());
      for (const name of names) {
        await spanButton(page, name).click();
        await eventually(() => text(page, "#trend-status"), name);
        assert(!(await overflows(page)), name);
      }
      assert.deepEqual([await count(page, "script"), await count(page, "img, [onload], [onerror]")], [2, 0]);
    }, options);
  }
});

test("with no span chosen the page plots none, and goes on refreshing", () =>
  withService(fiveSeconds, async (page, puppet) => {
    assert.equal(await text(page, "#card h2"), "(no span)");
    await work(puppet, 1, second());
    await eventually(() => entries(page, "batch"), "60");
    assert.deepEqual([await text(page, "#live-state"), await page.locator("#trend").isHidden()], ["Live", true]);
  }, { path: "/#span=0" }));
