// Drives `tests/html/program`, a real profiled process whose clock moves only when it is told to.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";

const { TEST_PROGRAMS, TEST_DRIVER } = process.env;
assert(TEST_PROGRAMS && TEST_DRIVER, "TEST_PROGRAMS or TEST_DRIVER is not set: run scripts/test-html.sh");

export const tracingGpu = join(TEST_PROGRAMS, "tracing-gpu-for-html");

/**
 * One `Step` of the program. A span is given as its name, or as all its fields.
 * @typedef {object | string} Step
 * @typedef {string | {name: string, phase?: string, tokens?: number, id?: string}} Fields
 */

const fields = (given) => (typeof given === "string" ? { name: given } : given);

/** @type {(ms: number) => Step} */
export const pass = (ms) => ({ pass: ms });
/** @type {(times: number, ...steps: Step[]) => Step} */
export const repeat = (times, ...steps) => ({ repeat: [times, steps] });
/** @type {(given: Fields, ...steps: Step[]) => Step} */
export const span = (given, ...steps) => ({ span: [fields(given), steps] });
/** @type {(given: Fields, ...steps: Step[]) => Step} */
export const spawned = (given, ...steps) => ({ spawn: [fields(given), steps] });
/** @type {(given: Fields, ms: number) => Step} */
export const awaited = (given, ms) => ({ await: [fields(given), ms] });
/** @type {(given: Fields, ...steps: Step[]) => Step} */
export const hung = (given, ...steps) => ({ hang: [fields(given), steps] });
/** @type {(given: Fields) => Step} */
export const open = (given) => ({ open: fields(given) });

/** @param {Object<string, string | number>} env All of its environment. */
export async function startPuppet(env) {
  const child = spawn(join(TEST_PROGRAMS, "tracing-gpu-puppet"), { env: { LD_LIBRARY_PATH: TEST_DRIVER, ...env } });
  const ended = once(child, "close");
  let errors = "";
  child.stderr.on("data", (text) => (errors += text));
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const nextLine = async () => (await lines.next()).value ?? assert.fail(`the program ended: ${await ended} ${errors}`);
  return {
    address: await nextLine(),
    pageAddress: await nextLine(),
    /** @param {...Step} steps */
    async run(...steps) {
      child.stdin.write(`${JSON.stringify(steps)}\n`);
      assert.equal(await nextLine(), "done");
    },
    /** @param {NodeJS.Signals} signal */
    signal: (signal) => child.kill(signal),
    async kill() {
      child.kill("SIGKILL");
      await ended;
    },
    /** Has it write its reports and exit. */
    async finish() {
      child.stdin.end();
      assert.deepEqual(await ended, [0, null], errors);
    },
  };
}
