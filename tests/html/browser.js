// Makes pages with the real program, and opens them in Chromium.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

import { startPuppet, tracingGpu } from "./puppet.js";

const onPath = (name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name));
const executablePath =
  process.env.CHROMIUM || ["chromium", "chromium-browser", "google-chrome"].flatMap(onPath).find(existsSync);
assert(executablePath, "no chromium is on PATH: install it, or set CHROMIUM to its path");

const browser = await chromium.launch({ executablePath });
const scratch = mkdtempSync(join(tmpdir(), "tracing-gpu-html-"));
after(async () => {
  await browser.close();
  rmSync(scratch, { recursive: true });
});

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").BrowserContextOptions} Options */

/**
 * Runs `check` on a page. It also fails if the page writes to the console, throws or opens a dialog.
 * @param {string} url
 * @param {(page: Page) => Promise<void>} check
 * @param {Options & {excused?: RegExp}} options `excused` matches what the console may show.
 * @returns {Promise<string[]>} What the page asked for.
 */
export async function withPage(url, check, { excused, ...options } = {}) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, ...options });
  const [requests, faults] = [[], []];
  page.on("request", (request) => requests.push(request.url()));
  page.on("console", (message) => excused?.test(message.text()) || faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => {
    faults.push(`dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  try {
    await page.goto(url);
    assert.deepEqual(faults, []);
    await check(page);
    return requests;
  } finally {
    await page.close();
    // A script's error says more than the failed check that follows from it.
    assert.deepEqual(faults, []);
  }
}

/**
 * Runs `check` on the report of some snapshots, and fails if the page asks for anything but itself.
 * @param {object[]} snapshots
 * @param {(page: Page, textReport: string) => Promise<void>} check
 * @param {{args?: string[]} & Options} [options]
 */
export async function withReport(snapshots, check, { args = [], ...options } = {}) {
  const folder = mkdtempSync(join(scratch, "report-"));
  const files = snapshots.map((snapshot, at) => {
    writeFileSync(join(folder, `${at}.json`), JSON.stringify(snapshot));
    return `${at}.json`;
  });
  const report = (...more) => execFileSync(tracingGpu, ["report", ...files, ...args, ...more], { cwd: folder, encoding: "utf8" });
  report("-o", "report.html");
  const url = pathToFileURL(join(folder, "report.html")).href;
  const requests = await withPage(url, (page) => check(page, report()), { offline: true, ...options });
  assert.deepEqual(new Set(requests.map((request) => request.split("#")[0])), new Set([url]));
}

/**
 * @param {import("./puppet.js").Step[]} steps
 * @param {Object<string, string | number>} [env]
 * @returns {Promise<object>} The snapshot of a real process that took these steps.
 */
export async function recorded(steps, env = {}) {
  const file = join(mkdtempSync(join(scratch, "run-")), "run.json");
  const puppet = await startPuppet({ TRACING_GPU_REPORT: file, ...env });
  await puppet.run(...steps);
  await puppet.finish();
  return JSON.parse(readFileSync(file, "utf8"));
}
