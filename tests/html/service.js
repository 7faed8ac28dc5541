// Opens the live page of a real process on loopback.

import assert from "node:assert/strict";

import { withPage } from "./browser.js";
import { pass, repeat, span, startPuppet } from "./puppet.js";
import { spanRow } from "./reader.js";

export const TOKEN = "the-token-of-the-tests";
/** The environment of a process that keeps the field `id`. A browser's login to it holds for a successor too. */
export const WITH_DETAILS = { TRACING_GPU_DETAILS: "id", TRACING_GPU_TOKEN: TOKEN };

/** The same address, for a browser that has not logged in yet. */
export function withLogin(address) {
  const url = new URL(address);
  url.searchParams.set("token", TOKEN);
  return url.href;
}

export const ask = ({ address }, path) => fetch(`http://${address}${path}`, { headers: { authorization: `Bearer ${TOKEN}` } });

/** One second of a service's work. */
export const second = (ms = 20, ...more) => [repeat(10, span("batch", span("attn", pass(ms), ...more), pass(10))), pass(900 - 10 * ms)];

/** Has the process take some steps again and again, and keep a checkpoint after each time. */
export async function work(puppet, times, steps) {
  for (let done = 0; done < times; done++) {
    await puppet.run(...steps);
    assert((await ask(puppet, "/report.txt")).ok);
  }
}

/** Opens the page of a process that has run `prepare`, and fails if the page asks anyone else for anything. */
export async function withService(prepare, check, { path = "/", env = {}, ...options } = {}) {
  const puppet = await startPuppet({ TRACING_GPU_LISTEN: 0, ...env });
  try {
    await prepare(puppet);
    const url = `http://${puppet.address}${path}`;
    const requests = await withPage(env.TRACING_GPU_TOKEN ? withLogin(url) : url, (page) => check(page, puppet), options);
    assert.deepEqual(new Set(requests.map((url) => new URL(url).host)), new Set([puppet.address]));
  } finally {
    await puppet.kill();
  }
}

/** Runs `check` with a new process at the address of one that has ended. */
export async function withSuccessor({ address }, check, env = {}) {
  const successor = await startPuppet({ TRACING_GPU_LISTEN: address, ...env });
  try {
    await check(successor);
  } finally {
    await successor.kill();
  }
}

/** The options of a test in which the process is down for a while. */
export const WITH_OUTAGE = { excused: /^Failed to load resource/ };

export const fiveSeconds = (puppet) => work(puppet, 5, second());
export const entries = async (page, name) => (await spanRow(page, name)).Entries;
export const choose = (page, window) => page.getByRole("radio", { name: window, exact: true }).check();
export const plot = (page, title) => page.locator("#plots figure", { has: page.getByRole("heading", { name: title }) });
