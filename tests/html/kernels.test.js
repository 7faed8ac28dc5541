// Kernel time on the page.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withReport } from "./browser.js";
import { PHONE, assertWidth, count, frame, overflows, press, screenOf, spanRow, text, texts } from "./reader.js";
import { MS } from "./snapshots.js";

const GEMM = "void cutlass::Kernel<gemm>(cutlass::Params)";
const HOSTILE = "</script><img src=x onerror=alert(1)>";

/** `decode` runs a kernel for 10 ms, and replays `linear` from a graph. A kernel of 10 ms is outside any span. */
function decoding(rank, linear = 80) {
  const launched = (all, own) => ({ target: "app", gpu_operations: 5, launches: 5, kernel_ns: all * MS, kernel_self_ns: own * MS });
  const tree = [
    { name: "decode", entries: 10, host_ns: 10 * MS, host_self_ns: 10 * MS, ...launched(linear + 10, 10) },
    { name: "linear", parent: 0, entries: 0, host_ns: 0, ...launched(linear, linear) },
  ];
  const kernel = (name, span, ms) => ({ name, count: 5, total_ns: ms * MS, span: span && { name: span, target: "app" } });
  const kernels = [kernel(GEMM, "linear", linear), kernel(HOSTILE, "decode", 10), kernel("warm_up", null, 10)];
  const process = { rank, id: `process-${rank}` };
  const kernel_devices = [{ process, device: 0, busy_ns: 100 * MS, observed_ns: 400 * MS }];
  return { version: 1, processes: [process], spans: tree, tree, kernels, kernel_devices };
}

test("by kernel time, the flame graph has a graph's spans, with kernels as leaves", () =>
  withReport([decoding(0)], async (page) => {
    assert.equal(await frame(page, "linear").count(), 0);
    await page.locator("#flame").getByRole("radio", { name: "Kernel" }).check();
    for (const [name, share] of Object.entries({ decode: 0.9, linear: 0.8, "Kernel<gemm>": 0.8, "\\(no span\\)": 0.1, warm_up: 0.1 })) {
      await assertWidth(page, name, share);
    }
    await frame(page, "Kernel<gemm>").click();
    assert.equal(await text(page, "#card h2"), "linear");
    assert.match(await text(page, "#card"), /Its kernels ran for 80\.0 ms[^]*a graph replayed/);
    assert.equal((await spanRow(page, "linear")).Kernel, "80.0 ms");
  }));

test("the table of kernels has short names, is filtered by whole ones, and keeps them as text", () =>
  withReport([decoding(0)], async (page) => {
    assert.deepEqual(await texts(page, "#kernels-by-span-body th"), ["Kernel<gemm>", "</script><img src=x onerror=alert(1)>", "warm_up"]);
    assert.deepEqual(await texts(page, "#busy-devices-body tr > *"), ["device 0", "100 ms", "400 ms", "25.0%"]);
    assert.equal(await count(page, "img"), 0);
    assert(!(await overflows(page)));
    await page.goto(`${page.url()}#kernels-by-span.find=cutlass::params`);
    await page.reload();
    assert.deepEqual(await texts(page, "#kernels-by-span-body tr > *"), ["Kernel<gemm>", "80.0 ms", "80.0%", "5", "16.0 ms", "linear"]);
    assert.equal(await page.locator("#kernels-by-span-body th").getAttribute("title"), GEMM);
  }, PHONE));

test("the heat map opens on a straggler by kernel time", () =>
  withReport([decoding(0), decoding(1, 260), decoding(2)], async (page) => {
    assert.deepEqual(await texts(page, ".straggler li"), ["rank 1 spends 3.0 times the median in decode, by kernel time"]);
    assert(await page.locator("#ranks").getByRole("radio", { name: "Kernel" }).isChecked());
    assert.deepEqual(await texts(page, "#heat .cell"), ["90.0 ms", "270 ms", "90.0 ms", "80.0 ms", "260 ms", "80.0 ms"]);
  }));

/**
 * A run in which each span is at the top level, and launches its kernels itself.
 * @param {{name: string, ms: number, span?: string, phase?: string, kind?: string}[]} rows
 */
function launching(rows) {
  const spans = new Map();
  const kernels = rows.map(({ name, ms, span, phase, kind = "kernel" }) => {
    const id = span && { name: span, target: "app", labels: phase ? { phase } : {} };
    const total_ns = Math.round(ms * MS);
    if (span) {
      const totals = spans.get(`${span} ${phase}`) ?? { ...id, entries: 1, host_ns: MS, host_self_ns: MS, gpu_operations: 1, launches: 1, kernel_ns: 0 };
      if (kind === "kernel") totals.kernel_ns += total_ns;
      spans.set(`${span} ${phase}`, { ...totals, kernel_self_ns: totals.kernel_ns });
    }
    return { name, kind, count: 1000, total_ns, span: id, bytes: kind === "kernel" ? null : 2 ** 30 };
  });
  return { version: 1, processes: [{ id: "process" }], spans: [...spans.values()], tree: [...spans.values()], kernels };
}

const CONV = "void cudnn::engines::conv<float>(at::native::Shape)";
const MODEL = [
  { name: GEMM, ms: 40, span: "forward", phase: "prefill" },
  { name: GEMM, ms: 25, span: "forward", phase: "decode" },
  { name: CONV, ms: 20, span: "forward", phase: "decode" },
  { name: "void at::native::fill<int>(int*)", ms: 10, span: "sample" },
  { name: "warm_up", ms: 5 },
  { name: "copy to the device", ms: 60, span: "sample", kind: "copy" },
];

/** So many kernels of one span, each shorter than the one before. */
const manyKernels = (length) => Array.from({ length }, (_, at) => ({ name: `op${at}x`, ms: (length - at) / 1000, span: "step" }));
const byKernelTime = (page) => page.locator("#flame").getByRole("radio", { name: "Kernel" }).check();
const kernelRow = (page, name) => page.locator("#kernels-by-span-body tr", { hasText: name });

/** Searches the flame graph and the table of kernels, and gives the share of kernel time that each has found. */
async function sharesFound(page, query) {
  await page.getByLabel("Highlight frames").fill(query);
  await page.getByLabel("Filter kernels by span").fill(query);
  const statuses = [await text(page, "#flame-status"), await text(page, "#kernels-by-span-status")];
  return statuses.map((status) => status.match(/(\S+) of kernel time/)?.[1] ?? status);
}

test("the flame graph and the table find the same kernels, by whole names and inherited labels, however small they are", () => {
  const tiny = Array.from({ length: 200 }, (_, at) => ({ name: `tiny${at}`, ms: 0.005, span: "sample" }));
  const rows = [{ ...MODEL[0], ms: 39 }, ...MODEL.slice(1), ...tiny];
  return withReport([launching(rows)], async (page) => {
    await byKernelTime(page);
    const shares = { cudnn: "20.0%", "at::native": "30.0%", "gemm phase=decode": "25.0%", "warm (no span)": "5.0%", tiny: "1.0%" };
    for (const [query, share] of Object.entries(shares)) assert.deepEqual(await sharesFound(page, query), [share, share], query);
  });
});

test("a kernel has one share of kernel time, and the text report's share says that it counts copies", () =>
  withReport([launching(MODEL)], async (page, report) => {
    await byKernelTime(page);
    assert.equal(await frame(page, "conv<float>").getAttribute("aria-label"), "conv<float>, 20.0 ms, 20.0%");
    const sharesOf = async (name) => (await kernelRow(page, name).locator("td").allTextContents()).slice(4, 6);
    assert.deepEqual((await texts(page, "#kernels-by-span-head th")).slice(5, 7), ["Of kernel time", "Of all work"]);
    assert.deepEqual([await sharesOf("conv<float>"), await sharesOf("copy to")], [["20.0%", "12.5%"], ["", "37.5%"]]);
    assert.match(report, /conv<float> .* 12\.5%$/m);
    assert.match(await text(page, "#kernels-by-span-help"), /All work is kernels, copies and sets/);
  }));

test("a row of kernels chooses its span, whose card lists its kernels", () =>
  withReport([launching(MODEL)], async (page) => {
    await kernelRow(page, "conv<float>").locator("td").last().click();
    assert.equal(await text(page, "#card h2"), "forward phase=decode");
    assert.deepEqual(await texts(page, "#card .launched :is(dt, dd)"), ["Kernel<gemm>", "25.0 ms", "conv<float>", "20.0 ms"]);
    await press(page, "ArrowDown");
    assert.deepEqual([await text(page, ":focus"), await text(page, "#card h2")], ["fill<int>", "sample"]);
    // The row above is of the same span, and must not be a second stop.
    await press(page, "Shift+Tab");
    assert.equal(await count(page, "#kernels-by-span-body :focus"), 0);
  }));

test("a card with many kernels says how many it leaves out", () =>
  withReport([launching(manyKernels(12))], async (page) => {
    assert.deepEqual((await texts(page, "#card .launched :is(dt, dd)")).slice(-4), ["op7x", "5.00 µs", "… 4 more", "10.0 µs"]);
  }));

test("a kernel outside any span shows no span's card, from its frame or its row", () =>
  withReport([launching(MODEL)], async (page) => {
    await byKernelTime(page);
    for (const target of [kernelRow(page, "warm_up"), frame(page, "warm_up"), frame(page, "\\(no span\\)")]) {
      await page.locator("#spans-body").getByText("sample").click();
      await target.click();
      assert.equal(await text(page, "#card h2"), "(no span)");
      assert.deepEqual(await texts(page, "#card .launched dt"), ["warm_up"]);
      assert.equal(await count(page, "#spans [aria-current]"), 0);
    }
  }));

test("a file has all of 312 kernel rows", () =>
  withReport([launching(manyKernels(312))], async (page) => {
    assert.equal(await text(page, "#kernels-by-span-status"), "312 rows");
    await page.getByLabel("Filter kernels by span").fill("op311x");
    assert.deepEqual(await texts(page, "#kernels-by-span-body th"), ["op311x"]);
  }));

test("past their limits, the table and the flame graph say what they leave out, and that is no row", () =>
  withReport([launching(manyKernels(2112))], async (page) => {
    assert.equal(await text(page, "#kernels-by-span-status"), "2,000 of 2,112 rows");
    assert.match(await text(page, "#kernels-by-span-help"), /leaves out the shortest 112 of 2,112 rows, which took 6\.33 ms, or 0\.3% of all work/);
    await page.locator("#kernels-by-span").getByRole("button", { name: "Kernel", exact: true }).click();
    assert.equal((await texts(page, "#kernels-by-span-body th"))[0], "op0x");
    await page.getByLabel("Filter kernels by span").fill("op2111x");
    assert.equal(await text(page, "#kernels-by-span-status"), "0 of 2,000 rows, and 112 more were not searched");
    await byKernelTime(page);
    assert.match(await text(page, "#flame-note"), /no frame, so the search misses them\. Together they have 1\.1% of kernel time/);
  }));

test("long span names leave the figures of kernels in view", async () => {
  const [span, phase] = ["autograd::engine::evaluate_function: ConvolutionBackward0", "a_long_label_".repeat(4)];
  const run = launching(MODEL.map((row) => ({ ...row, span, phase })));
  for (const [width, inView] of [[1280, 8], [1181, 8], [820, 8], [700, 6], [500, 4], [390, 3]]) {
    await withReport([run], async (page) => {
      const box = await page.locator("#kernels-by-span .scroller").boundingBox();
      const headings = await page.locator("#kernels-by-span-head th").evaluateAll(
        (all, edge) => all.filter((one) => one.getBoundingClientRect().right <= edge + 1).map((one) => one.textContent),
        box.x + box.width,
      );
      assert(headings.length >= inView && headings.includes("Total") && headings.includes("Of kernel time"), `${width} px: ${headings}`);
    }, screenOf(width));
  }
});

test("a device that is busy for over 100% has a warning, on the page and in the text", () => {
  const run = decoding(0);
  run.kernel_devices[0].busy_ns = 600 * MS;
  return withReport([run], async (page, report) => {
    const [warning] = await texts(page, ".warning li");
    assert.match(warning, /^CUDA device 0: it was busy for 600 ms of the 400 ms that were observed/);
    assert(report.includes(`warning: ${warning}`), report);
  });
});
