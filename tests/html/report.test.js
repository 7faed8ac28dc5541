import assert from "node:assert/strict";
import { test } from "node:test";

import { recorded, withReport } from "./browser.js";
import { open, pass, repeat, span } from "./puppet.js";
import {
  PHONE, activeLabel, assertWidth, count, crumbs, cutTexts, facts, frame, labels, overflows, press, screenOf, spanButton,
  spanNames, spanRow, startPrinting, style, tabTo, text, texts,
} from "./reader.js";
import { MS, snapshot, training } from "./snapshots.js";

const FORWARD = "forward phase=train";
const single = [snapshot(training(), { header: "nightly run" })];
const uneven = [1, 1, 4, 1].map((slowness, rank) => snapshot(training(slowness), { rank }));

test("the header has the title, the straggler and the warnings, on the first screen", async () => {
  const ranks = uneven.map((one) => ({ ...one, header: "nightly run", health: { gpu_dropped: 3 } }));
  await withReport(ranks, async (page) => {
    assert.match(await page.title(), /nightly run/);
    assert.match(await text(page, "#summary"), /4 ranks/);
    assert.match(await text(page, ".straggler"), /rank 2 spends 1\.8 times the median in step/);
    assert.match(await text(page, ".warning"), /= 12: .*too many pending/);
    const { y, height } = await page.locator("#findings").boundingBox();
    assert(y + height < 450);
  });
});

test("a frame zooms when clicked, and the breadcrumb zooms out", () =>
  withReport(single, async (page) => {
    await assertWidth(page, FORWARD, 0.4);
    await assertWidth(page, "attention", 0.2);
    const colour = await style(frame(page, "attention"), "backgroundColor");

    await frame(page, FORWARD).click();
    assert.deepEqual(await crumbs(page), ["all spans", "step", FORWARD]);
    await assertWidth(page, FORWARD, 1);
    await assertWidth(page, "attention", 0.5);
    assert.equal(await frame(page, "backward").count(), 0);
    assert.equal(await style(frame(page, "attention"), "backgroundColor"), colour);
    assert.equal(await text(page, "#card h2"), FORWARD);

    await page.locator("#crumbs").getByRole("button", { name: "step" }).click();
    await assertWidth(page, FORWARD, 0.5);
  }));

test("a frame's tooltip gives its figures, and leaves out what was not measured", () =>
  withReport(single, async (page) => {
    await frame(page, "load").hover();
    assert.deepEqual(await facts(page.getByRole("tooltip")), {
      "Share of host time": "20.0%",
      Entries: "100",
      "Host time": "2.00 s",
      "Host self": "2.00 s",
    });
    await page.locator("h1").hover();
    assert(await page.locator("#tooltip").isHidden());
  }));

test("the flame graph switches to GPU time, and leaves a zoom that has none", () =>
  withReport(single, async (page) => {
    await frame(page, "load").click();
    await page.locator("#flame").getByRole("radio", { name: "GPU" }).check();
    assert.deepEqual(await crumbs(page), ["all spans"]);
    assert.equal(await frame(page, "load").count(), 0);
    await assertWidth(page, "backward", 0.75);
    assert.match(await frame(page, "mlp").getAttribute("aria-label"), /400 ms\*/);
    await page.locator("#flame").getByRole("radio", { name: "Host" }).check();
    await assertWidth(page, "backward", 0.3);
  }));

test("searching the flame graph highlights frames, and counts nested ones once", () =>
  withReport(single, async (page) => {
    await page.getByLabel("Highlight frames").fill("WARD");
    assert.deepEqual(await texts(page, ".match bdi"), [FORWARD, "backward"]);
    const colours = await Promise.all(["backward", "step"].map((name) => style(frame(page, name), "backgroundColor")));
    assert.notEqual(colours[0], colours[1]);
    assert.match(await text(page, "#flame-status"), /^2 frames, 70\.0% of host time/);
    await press(page, "Enter", "Enter");
    assert.equal((await crumbs(page)).at(-1), "backward");
    await press(page, "Escape");
    await page.getByLabel("Highlight frames").fill("p");
    assert.match(await text(page, "#flame-status"), /^3 frames, 80\.0%/);
    await page.getByLabel("Highlight frames").fill("(");
    assert.equal(await text(page, "#flame-status"), "No frame matches");
  }));

test("a view that is zoomed inside a match is all matched", () =>
  withReport(single, async (page) => {
    await frame(page, "attention").click();
    await page.getByLabel("Highlight frames").fill("ward");
    assert.match(await text(page, "#flame-status"), /^1 frame, 100\.0% of the zoomed view, and 1 outside it\./);
  }));

test("the focus is never under a table's first column, in either direction", () =>
  withReport(single, async (page) => {
    const isInView = (button) => {
      const [own, first, all] = [button, button.closest("tr").firstChild, button.closest(".scroller")].map((one) => one.getBoundingClientRect());
      return own.left >= first.right && own.right <= all.right;
    };
    const headings = await count(page, "#spans-head button");
    await page.locator("#spans-head button").nth(1).focus();
    for (const key of ["Tab", "Shift+Tab"]) {
      for (let step = 2; step < headings; step++) {
        await press(page, key);
        assert(await page.locator(":focus").evaluate(isInView), `${key} to ${await text(page, ":focus")}`);
      }
    }
  }, screenOf(500)));

test("the table leaves unmeasured cells blank, and marks GPU time that covers some entries", () =>
  withReport(single, async (page) => {
    const load = await spanRow(page, "load");
    assert.deepEqual([load.Entries, load.Total, load.Mean, load.GPU], ["100", "2.00 s", "20.0 ms", ""]);
    assert.equal((await spanRow(page, "attention")).GPU, "1.00 s");
    assert.equal((await spanRow(page, "mlp")).GPU, "400 ms*");
    assert.match(await text(page, "#spans-help"), /\* Only some of the entries were timed/);
  }));

test("the table has the text report's columns and figures, with errors and the maximum", async () => {
  const steps = [repeat(200, span("parse", pass(1))), repeat(2, span("parse", pass(400), "fail")), open("parse"), pass(7)];
  await withReport([await recorded(steps)], async (page, report) => {
    const [headings, cells] = report.slice(report.search(/^span /m)).split("\n", 2).map((line) => line.split(/ {2,}/));
    const row = Object.entries(await spanRow(page, "parse"));
    assert.deepEqual(row.map(([heading, cell]) => [heading.toLowerCase(), cell]), headings.map((heading, at) => [heading, cells[at]]));
    const { Errors, Max } = Object.fromEntries(row);
    assert.deepEqual([Errors, Max], ["2", "400 ms"]);
  });
});

test("times are written as the text report writes them", () => {
  const cases = [
    [700, "700 ns"],
    [1_000, "1.00 µs"],
    [112_500, "112 µs"],
    [999_600, "1.00 ms"],
    [1_125_000, "1.12 ms"],
    [9_996_000, "10.0 ms"],
    [61e9, "61.0 s"],
    [1_200e9, "20.0 min"],
    [86_400e9, "24.0 h"],
  ];
  const calls = cases.map(([ns], at) => ({ name: `case${at}`, self: ns / 100 }));
  return withReport([0, 1].map((rank) => snapshot(calls, { rank })), async (page) => {
    for (const [at, [, written]] of cases.entries()) {
      assert.equal(await page.locator("#heat tr", { hasText: `case${at}` }).locator(".median").innerText(), written);
    }
  });
});

test("the table sorts both ways by value, with blanks last", () =>
  withReport(single, async (page) => {
    await spanButton(page, "GPU").click();
    assert.deepEqual(await spanNames(page), ["step", "backward", FORWARD, "attention", "mlp", "load"]);
    assert.deepEqual(await texts(page, "#spans [aria-sort=descending]"), ["GPU"]);
    await spanButton(page, "GPU").click();
    assert.deepEqual(await spanNames(page), ["mlp", "attention", FORWARD, "backward", "step", "load"]);
    await spanButton(page, "Span").click();
    assert.deepEqual(await spanNames(page), ["attention", "backward", FORWARD, "load", "mlp", "step"]);
    assert.deepEqual(await texts(page, "#spans [aria-sort]"), ["Span"]);
  }));

test("the table filters by name and label", () =>
  withReport(single, async (page) => {
    const search = page.getByLabel("Filter spans");
    await search.fill("WARD");
    assert.deepEqual((await spanNames(page)).sort(), ["backward", FORWARD]);
    assert.equal(await text(page, "#spans-status"), "2 of 6 spans");
    await search.fill("train ward");
    assert.deepEqual(await spanNames(page), [FORWARD]);
    await search.fill(".*");
    assert.equal(await text(page, "#spans-body"), "No span matches.");
    await search.fill("");
    assert.equal((await spanNames(page)).length, 6);
  }));

test("a span's distribution has a log axis, with p50 and p99 on their bars", () =>
  withReport([snapshot([...training(), { name: "save", self: MS, slow: 2 }])], async (page) => {
    assert.deepEqual(await texts(page, "#card h3"), ["host time", "GPU time"]);
    assert.match(await text(page, "#card ul"), /tokens: 800/);

    await spanButton(page, "save").click();
    assert.deepEqual(await texts(page, "#card h3"), ["host time"]);
    const { min, mean, max } = await facts(page.locator("#card figure"));
    assert.deepEqual([min, mean, max], ["1.00 ms", "2.98 ms", "100 ms"]);
    const middles = (selector) =>
      page.locator(`#card ${selector}`).evaluateAll((all) =>
        all.map((one) => one.getBBox()).map(({ x, width }) => x + width / 2),
      );
    const [bars, marks, ticks] = [await middles(".bar"), await middles("line.mark"), await middles(".grid")];
    assert.deepEqual(await texts(page, "#card text"), ["1 ms", "3 ms", "10 ms", "30 ms", "100 ms", "p50", "p99"]);
    const near = (a, b) => assert(Math.abs(a - b) < 5, `${a} is not near ${b}`);
    assert.equal(bars.length, 2);
    near(ticks[2], (ticks[0] + ticks[4]) / 2);
    near(bars[0], ticks[0]);
    near(bars[1], ticks[4]);
    near(marks[0], bars[0]);
    near(marks[1], bars[1]);

    await page.locator("#card .column").last().hover();
    assert.deepEqual(await facts(page.getByRole("tooltip")), { Count: "2", Share: "2.0%" });
  }));

test("the heat map colours the straggler alone, and is calm on the GPU", () =>
  withReport(uneven, async (page) => {
    assert.deepEqual(await labels(page, "#heat .hot-4"), ["rank 2: 8.00 s, 4.0× the median"]);
    const coloured = await labels(page, "#heat .cell:not(.even)");
    assert.deepEqual(coloured.map((label) => label.split(":")[0]), ["rank 2", "rank 2", "rank 2"]);
    const [hot, even] = [page.locator("#heat .hot-4"), page.locator("#heat .even").first()];
    assert.notEqual(await style(hot, "backgroundColor"), await style(even, "backgroundColor"));
    await hot.click();
    assert.equal(await text(page, "#card h2"), "attention");

    await page.locator("#ranks").getByRole("radio", { name: "GPU" }).check();
    assert.equal(await count(page, "#heat .even"), 5 * 4);
    assert.equal(await count(page, "#heat .cell:not(.even)"), 0);
  }));

test("the heat map uses the lower median, and leaves a rank without the span empty", () => {
  const save = { name: "save", self: MS };
  const ranks = [snapshot([...training(), save], { rank: 0 }), snapshot(training(4), { rank: 1 })];
  return withReport(ranks, async (page) => {
    assert.deepEqual(await labels(page, "#heat .hot-4"), ["rank 1: 8.00 s, 4.0× the median"]);
    assert.deepEqual(await labels(page, "#heat .absent"), ["rank 1: not measured"]);
    assert.equal(await text(page, "#heat .absent"), "");
  });
});

/** The run of so many ranks, in which rank 5 is a straggler. */
const ranksOf = (length, slowness = 4) => Array.from({ length }, (_, rank) => snapshot(training(rank === 5 ? slowness : 1), { rank }));

async function assertFiguresCanBeRead(page) {
  const figures = await texts(page, "#heat .cell");
  assert(figures.length > 0 && figures.every((figure) => /\d/.test(figure)), String(figures));
  assert.deepEqual(await cutTexts(page, "#heat :is(th, td)"), []);
  assert(!(await overflows(page)));
}

async function assertEachRankIsNamed(page, ranks) {
  const named = (await texts(page, "#heat thead th[aria-label]")).map((name) => name.replace("rank ", ""));
  assert.deepEqual(named, Array.from({ length: ranks }, (_, rank) => String(rank)));
}

for (const [ranks, width, slowness] of [[8, 1280, 4], [16, 1280, 4], [8, 700, 4], [8, 500, 4], [8, 390, 4], [8, 390, 76], [8, 390, 2000]]) {
  test(`${ranks} ranks at ${width} px each have a name and figures, with a straggler of ${slowness} times`, () =>
    withReport(ranksOf(ranks, slowness), async (page) => {
      await assertFiguresCanBeRead(page);
      await assertEachRankIsNamed(page, ranks);
    }, screenOf(width)));
}

test("a phone groups 64 ranks into cells that are wide enough for a figure", () =>
  withReport(ranksOf(64), async (page) => {
    await assertFiguresCanBeRead(page);
    assert.equal(await text(page, "#heat .hot-4"), "4.0×");
  }, screenOf(390)));

test("a page that is printed from a wide window is drawn for the sheet", () =>
  withReport(ranksOf(8), async (page) => {
    await startPrinting(page);
    await assertFiguresCanBeRead(page);
    await assertEachRankIsNamed(page, 8);
    assert.deepEqual(await cutTexts(page, ".frame:has(span) bdi"), []);
  }, screenOf(1920)));

test("one straggler in 1,000 ranks stays in sight", () => {
  const ranks = Array.from({ length: 1000 }, (_, rank) => snapshot(training(rank === 617 ? 4 : 1), { rank }));
  return withReport(ranks, async (page) => {
    const hot = page.locator("#heat .hot-4");
    assert.deepEqual(await labels(page, "#heat .hot-4"), ["rank 617: 8.00 s, 4.0× the median"]);
    assert((await hot.boundingBox()).width >= 10);
    await hot.click();
    assert.match(await activeLabel(page), /^rank 617:/);
    await press(page, "ArrowLeft");
    assert.equal(await activeLabel(page), "rank 616: 2.00 s, 1.0× the median");
    await page.getByRole("button", { name: "Show all ranks" }).click();
    assert.equal(await text(page, "#ranks-status"), "1,000 ranks");
  });
});

test("everything works from the keyboard alone", () =>
  withReport(uneven, async (page) => {
    await tabTo(page, "#theme");
    await press(page, "Space");
    assert.equal(await page.locator("#theme").getAttribute("aria-pressed"), "true");

    await tabTo(page, "#flame-clock input");
    await press(page, "ArrowRight");
    await tabTo(page, "#flame-view");
    await press(page, "ArrowDown", "ArrowDown");
    assert.equal(await activeLabel(page), "backward, 24.0 s, 75.0%");
    await press(page, "ArrowRight");
    assert.equal(await style(frame(page, FORWARD), "outlineStyle"), "solid");
    assert.equal(await text(page, "#tooltip strong"), FORWARD);
    await press(page, "Enter");
    await assertWidth(page, FORWARD, 1);
    assert.equal(await text(page, "#card h2"), FORWARD);
    await press(page, "Escape");
    assert.deepEqual(await crumbs(page), ["all spans", "step"]);

    await tabTo(page, "#spans-search");
    await page.keyboard.type("ward");
    await press(page, "Tab", "Enter");
    assert.deepEqual(await spanNames(page), ["backward", FORWARD]);
    await tabTo(page, "#spans-body button");
    await press(page, "ArrowUp");
    assert.equal(await text(page, "#card h2"), "backward");
    assert.equal(await text(page, ":focus"), "backward");

    await tabTo(page, "#heat");
    await press(page, "ArrowRight", "ArrowRight", "Enter");
    assert.match(await activeLabel(page), /^rank 2: 14\.0 s/);
    assert.equal(await style(page.locator("#heat [aria-selected]"), "outlineStyle"), "solid");
    assert.equal(await text(page, "#card h2"), "step");
  }));

for (const [colorScheme, startsDark] of [["light", false], ["dark", true]]) {
  test(`the page follows a ${colorScheme} system, and the toggle overrides it`, () =>
    withReport(single, async (page) => {
      const toggle = page.getByRole("button", { name: "Dark mode" });
      const isDark = async (name) => parseInt((await style(page.locator("html"), name)).slice("rgb(".length)) < 128;
      for (const dark of [startsDark, !startsDark, startsDark]) {
        assert.deepEqual([await isDark("backgroundColor"), await isDark("color")], [dark, !dark]);
        assert.equal(await toggle.getAttribute("aria-pressed"), String(dark));
        await toggle.click();
      }
    }, { colorScheme }));
}

test("a phone shows every section without scrolling sideways", () =>
  withReport(uneven, async (page) => {
    assert(!(await overflows(page)));
    await assertWidth(page, "load", 8 / 46);
    assert.equal(await text(page, "#heat .hot-4"), "4.0×");
    await spanButton(page, "mlp").click();
    assert.equal(await text(page, "#card h2"), "mlp");
    assert((await page.locator("#card h2").boundingBox()).y < PHONE.viewport.height);
  }, PHONE));

test("what was not measured has no section, switch or column", () =>
  withReport([snapshot([{ name: "load", self: MS }])], async (page) => {
    assert.deepEqual(await texts(page, "#contents a"), ["Flame graph", "Spans"]);
    assert.equal(await count(page, ":is(#live, #trend, #ranks, #tables, #empty, .finding, [role=radiogroup]):visible"), 0);
    assert.deepEqual(await texts(page, "#spans-head th"), ["Span", "Entries", "Total", "Self", "Mean", "p50", "p99", "Max"]);
  }));

test("the keyboard reads a histogram's buckets, and Esc closes any tooltip", () =>
  withReport([snapshot([{ name: "save", self: MS, slow: 2 }])], async (page) => {
    await tabTo(page, ".column");
    assert.equal((await facts(page.getByRole("tooltip"))).Count, "98");
    await press(page, "ArrowRight");
    assert.equal((await facts(page.getByRole("tooltip"))).Count, "2");
    assert.match(await page.locator(":focus").getAttribute("aria-label"), /ms: Count 2, Share 2\.0%$/);
    for (const show of [() => {}, () => frame(page, "save").hover()]) {
      await show();
      assert(await page.locator("#tooltip").isVisible());
      await press(page, "Escape");
      assert(await page.locator("#tooltip").isHidden());
    }
  }));

test("the tab, the card and the headings are in plain words, and the first order has its arrow", async () => {
  const time = { entries: 1, host_ns: MS, host_self_ns: MS, host_active_ns: MS, gpu_entries: 1, gpu_ns: MS };
  const devices = [{ uuid: "GPU-1", samples: 1, memory_total_bytes: 2 ** 30 }];
  await withReport([{ ...snapshot(training(), { rank: 3 }), metrics: [{ name: "op_time", ...time }], devices }], async (page) => {
    assert.equal(await page.title(), "step, rank 3, 2023-11-14T22:13:20Z");
    assert.match(await text(page, "#card li >> nth=0"), /^tokens: 800 in all, at 100\/s of host time\.$/);
    assert((await texts(page, "#metrics thead th")).includes("GPU"));
    assert.deepEqual(await texts(page, "#devices thead th"), ["Device (mean / peak)", "Samples", "Memory size"]);
    assert.deepEqual(await texts(page, "#spans [aria-sort=descending]"), ["Total"]);
  });
  await withReport(single, async (page) => {
    assert.deepEqual(await texts(page, "#spans [aria-sort=descending]"), ["Self"]);
  }, { args: ["--sort", "self"] });
});

test("a frame whose span the command line left out zooms, and its card says so", () =>
  withReport(single, async (page) => {
    assert.deepEqual(await spanNames(page), ["step"]);
    await frame(page, "attention").click();
    await assertWidth(page, "attention", 1);
    assert.match(await text(page, "#card"), /^attention\s+It was left out of this report/);
  }, { args: ["--top", "1"] }));

test("a long table of instruments is shown a page at a time", () => {
  const stats = Array.from({ length: 25 }, (_, at) => ({ name: `loss${at}`, unit: "count", count: 1, sum: 2, min: 2, max: 2 }));
  return withReport([snapshot([], { stats })], async (page) => {
    const first = await texts(page, "#tables tbody th");
    assert.equal(first.length, 20);
    await page.getByRole("button", { name: "Next page" }).click();
    const names = [...first, ...(await texts(page, "#tables tbody th"))];
    assert.deepEqual(names.sort(), stats.map(({ name }) => name).sort());
  });
});

test("hostile names stay text, run nothing and break no layout", async () => {
  const names = [
    "</script><script>alert(1)</script>",
    "<img src=missing.png onerror=alert(2)>",
    "\"><svg onload=alert(3)>'",
    "<!--<script>",
    "/*DATA*/ /*SCRIPT*/ /*STYLE*/ $& &amp;",
    "__proto__",
    "W".repeat(256),
    "注意力".repeat(28),
    "مرحبا بالعالم",
  ];
  const header = "</title><script>alert(4)</script>";
  const stats = names.map((name) => ({ name, unit: "count", count: 1, sum: 1, min: 1, max: 1 }));
  const ranks = [1, 1, 4].map((slowness, rank) => {
    const calls = names.map((name) => ({ name, self: 10 * MS * slowness }));
    return snapshot(calls, { rank, header, stats, health: { gpu_failed: 1, gpu_error: names[1] } });
  });
  for (const options of [{}, PHONE]) {
    await withReport(ranks, async (page) => {
      assert.equal(await text(page, "h1"), header);
      assert((await page.locator(".warning").textContent()).includes(names[1]));
      for (const place of ["#tables tbody th", ".frame:not(.root) bdi"]) {
        assert.deepEqual((await texts(page, place)).sort(), names.toSorted(), place);
      }
      for (const place of ["#spans-body th bdi", "#heat tbody th"]) {
        const whole = (await texts(page, place)).filter((name) => !name.includes("…"));
        assert.deepEqual(whole.sort(), names.filter((name) => name.length < 48).sort(), place);
      }
      for (const name of names) {
        await page.getByRole("treeitem", { name }).last().hover();
        assert.equal(await text(page, "#tooltip strong"), name);
        assert(!(await overflows(page)), name);
        await page.getByRole("treeitem", { name }).last().click();
        assert.equal((await crumbs(page)).at(-1), name);
        assert.equal(await text(page, "#card h2"), name);
        assert(!(await overflows(page)), name);
        await page.locator("#crumbs button").first().click();
      }
      assert.equal(await count(page, "script"), 2);
      assert.equal(await count(page, "img, [onload], [onerror]"), 0);
    }, options);
  }
});

test("the page's policy forbids every source, and markup from strings", () =>
  withReport(single, async (page) => {
    const policy = await page.locator("meta[http-equiv=Content-Security-Policy]").getAttribute("content");
    assert.match(policy, /^default-src 'none';/);
    assert.match(policy, /require-trusted-types-for 'script'/);
    const sources = new Set(policy.split(";").flatMap((directive) => directive.trim().split(" ").slice(1)));
    assert.deepEqual([...sources].sort(), ["'none'", "'script'", "'unsafe-inline'", "data:"]);
  }));

test("20,000 nodes, 1,000 deep, and 10,000 spans draw few elements, and all are in reach", () => {
  const calls = Array.from({ length: 20_000 }, (_, at) => {
    if (at < 1000) return { name: `deep${at}`, parent: at === 0 ? undefined : at - 1, self: MS };
    if (at < 1100) return { name: `root${at}`, self: MS };
    return { name: `leaf${at % 8900}`, parent: 1000 + (Math.floor(at / 189) % 100), self: at };
  });
  return withReport([snapshot(calls)], async (page) => {
    assert.equal(await text(page, "#spans-status"), "10,000 spans");
    assert((await count(page, "*")) < 3000);

    await page.locator("#flame-view").evaluate((view) => view.scrollTo(0, view.scrollHeight / 2));
    await frame(page, "deep505").waitFor();
    assert.equal(await frame(page, "deep5").count(), 0);

    await page.getByLabel("Highlight frames").fill("deep999");
    await press(page, "Enter");
    await assertWidth(page, "deep999", 1);
    const [view, deepest] = [await page.locator("#flame-view").boundingBox(), await frame(page, "deep999").boundingBox()];
    assert(deepest.y >= view.y && deepest.y < view.y + view.height);
    assert.equal(await text(page, "#spans-body [aria-current]"), "deep999");
    assert((await count(page, "*")) < 3000);

    await spanButton(page, "Span").click();
    await spanButton(page, "deep0").click();
    await press(page, "End");
    assert.equal(await text(page, "#card h2"), "root1099");
    assert.equal(await text(page, "#spans .pager span"), "9,981–10,000 of 10,000");
  });
});
