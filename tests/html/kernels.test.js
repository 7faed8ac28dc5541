// Kernel time on the page.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withReport } from "./browser.js";
import { PHONE, assertWidth, count, frame, overflows, spanRow, text, texts } from "./reader.js";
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
    assert.deepEqual(await texts(page, "#kernels-by-span-body tr > *"), ["Kernel<gemm>", "linear", "5", "80.0 ms", "16.0 ms", "80.0%"]);
    assert.equal(await page.locator("#kernels-by-span-body th").getAttribute("title"), GEMM);
  }, PHONE));

test("the heat map opens on a straggler by kernel time", () =>
  withReport([decoding(0), decoding(1, 260), decoding(2)], async (page) => {
    assert.deepEqual(await texts(page, ".straggler li"), ["rank 1 spends 3.0 times the median in decode, by kernel time"]);
    assert(await page.locator("#ranks").getByRole("radio", { name: "Kernel" }).isChecked());
    assert.deepEqual(await texts(page, "#heat .cell"), ["90.0 ms", "270 ms", "90.0 ms", "80.0 ms", "260 ms", "80.0 ms"]);
  }));
