// Why the GPU was idle, on the page.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withReport } from "./browser.js";
import { PHONE, assertWidth, count, frame, overflows, text, texts } from "./reader.js";
import { MS } from "./snapshots.js";

const HOSTILE = "<img src=x onerror=alert(1)>";

/** Of 100 ms of gaps, 60 wait for `step/tokenize`, 10 for `step` and 30 for the launches. */
function starved(tokenize = "tokenize") {
  const node = (name, ms, idle) => ({ name, target: "app", entries: 10, host_ns: ms * MS, host_self_ns: ms * MS, gpu_idle_self_ns: idle * MS });
  const tree = [node("step", 150, 10), { ...node(tokenize, 60, 60), parent: 0 }];
  const span = (name) => name && { name, target: "app" };
  const idle = (cause, name, ms) => ({ device: 0, cause, span: span(name), total_ns: ms * MS, long_ns: ms * MS, gaps: 10 });
  return {
    version: 1,
    processes: [{ id: "process" }],
    spans: tree,
    tree,
    kernel_devices: [{ device: 0, busy_ns: 50 * MS, observed_ns: 150 * MS, searched_ns: 150 * MS }],
    gpu_idle: [idle("host", tokenize, 60), idle("launched", null, 30), idle("host", "step", 10)],
    driver_calls: [{ name: "cuStreamSynchronize", span: span("step"), count: 5, total_ns: 50 * MS }],
  };
}

test("the page says what limits the device, with a line for each part and remedy", () =>
  withReport([starved()], async (page) => {
    const [verdict, waiting] = await page.locator(".verdict li").allInnerTexts();
    assert.deepEqual(verdict.split("\n").map((line) => line.trim()), [
      "device 0 was idle for 67% of the time, most of it waiting for the host:",
      "60.0 ms in tokenize",
      "30.0 ms after the launch",
      "10.0 ms in step",
      "tokenize does long host work between launches: speed it up, or overlap it with the GPU's work",
    ]);
    assert.equal(waiting, "step spent 50.0 ms of its 150 ms waiting for the GPU, in cuStreamSynchronize");
    assert.deepEqual((await texts(page, "#idle-devices-body tr > *")).slice(0, 5), ["device 0, in tokenize", "10", "60.0 ms", "6.00 ms", "60.0%"]);
    assert.deepEqual(await texts(page, "#blocking-driver-calls-body tr > *"), ["cuStreamSynchronize in step", "5", "50.0 ms", "10.0 ms"]);
  }));

test("the flame graph can be drawn by idle time", () =>
  withReport([starved()], async (page) => {
    assert.equal(await frame(page, "\\(after the launch\\)").count(), 0);
    await page.locator("#flame").getByRole("radio", { name: "Idle" }).check();
    for (const [name, share] of Object.entries({ step: 0.7, tokenize: 0.6, "\\(after the launch\\)": 0.3 })) {
      await assertWidth(page, name, share);
    }
    await frame(page, "\\(after the launch\\)").click();
    assert.match(await text(page, "#card"), /This idle time belongs to no span/);
  }));

test("a span's name stays text in the verdict, which fits on a phone", () =>
  withReport([starved(HOSTILE)], async (page) => {
    assert((await text(page, ".verdict li:first-child")).includes(`60.0 ms in ${HOSTILE}`));
    assert.equal(await count(page, "img"), 0);
    assert(!(await overflows(page)));
  }, PHONE));
