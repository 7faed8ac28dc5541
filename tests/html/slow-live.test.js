// Slow calls on the live page.

import assert from "node:assert/strict";
import { test } from "node:test";

import { withPage } from "./browser.js";
import { pass, repeat, span } from "./puppet.js";
import { count, download, eventually, text, texts } from "./reader.js";
import { WITH_DETAILS, WITH_OUTAGE, ask, choose, entries, withLogin, withService, withSuccessor, work } from "./service.js";

const HOSTILE = `</script><img src=x onerror=alert(1)>"'&`;
const DOWNLOAD = "Download this call for Perfetto";
const env = WITH_DETAILS;

const call = (name, id, ms) => span({ name, id }, span(`${name}_alloc`, pass(ms)), pass(4));
const batch = (id, ms) => call("batch", id, ms);
/** Each second has enough ordinary batches to make a long one rare. */
const quiet = (puppet, seconds) => work(puppet, seconds, [repeat(100, batch("usual", 1)), pass(500)]);
const stalled = (id) => async (puppet) => {
  await quiet(puppet, 2);
  await work(puppet, 1, [batch(id, 996)]);
};

const ids = async (page) => (await texts(page, "#calls > li > button")).map((line) => line.match(/ id=(.*) took/)[1]);
const callButton = (page, id) => page.getByRole("button", { name: `id=${id} took` });
const pageData = async (puppet) => (await ask(puppet, "/page.json")).json();

test("each window of the live page has its own stalls, and the open one outlasts a refresh and its window", () =>
  withService(async (puppet) => {
    await stalled("early")(puppet);
    await quiet(puppet, 20);
    await puppet.run(batch(HOSTILE, 400));
  }, async (page, puppet) => {
    assert.deepEqual(await ids(page), ["early", HOSTILE]);
    await choose(page, "10 s");
    await eventually(() => ids(page), [HOSTILE]);
    await callButton(page, HOSTILE).click();

    const { bytes } = await download(page, DOWNLOAD);
    assert(bytes.includes(HOSTILE) && !bytes.includes("early"));
    const timeline = await download(page, "Download the timeline");
    assert(timeline.name === "timeline.pftrace" && timeline.bytes.includes("early"));

    await quiet(puppet, 20);
    await eventually(() => text(page, "#calls"), /not among the calls that are listed for this time/);
    assert.deepEqual((await texts(page, "#calls tbody tr:first-child > *")).slice(0, 3), ["batch_alloc", "1", "400 ms"]);
    await callButton(page, HOSTILE).click();
    assert(await page.locator("#slow").isHidden());
  }, { env }));

test("a download gives the open call after the process has dropped it, and after a restart", () =>
  withService(stalled("first_life"), async (page, puppet) => {
    await callButton(page, "first_life").click();
    const { bytes } = await download(page, DOWNLOAD);
    assert(bytes.includes("first_life"));

    await puppet.run("clear");
    await eventually(() => text(page, "#slow-status"), "0 stalls");
    assert.deepEqual((await download(page, DOWNLOAD)).bytes, bytes);

    // The successor takes the same steps, so its stall has the same number.
    await puppet.kill();
    await withSuccessor(puppet, async (successor) => {
      await stalled("second_life")(successor);
      await eventually(() => ids(page), ["first_life", "second_life"]);
      assert.deepEqual((await download(page, DOWNLOAD)).bytes, bytes);
    }, env);
  }, { env, ...WITH_OUTAGE }));

test("a stall of a process that has died still opens, and never gives a successor's file", () =>
  withService(stalled("first_life"), async (page, puppet) => {
    await page.getByRole("button", { name: "Pause" }).click();
    await puppet.kill();
    await callButton(page, "first_life").click();
    await eventually(() => text(page, ".inside .help"), "This call cannot be downloaded, since the process is not answering.");
    await withSuccessor(puppet, async (successor) => {
      await stalled("second_life")(successor);
      await page.getByRole("button", { name: "Resume" }).click();
      await eventually(() => text(page, ".inside .help"), /^This call cannot be downloaded, since it has gone\./);
      assert.deepEqual([await count(page, ".waterfall"), await count(page, ".calls a")], [1, 0]);
    }, env);
  }, { env, ...WITH_OUTAGE }));

test("an address that is passed on shows its call wherever that is, or says that it has gone", () =>
  withService(stalled("shared"), async (page, puppet) => {
    await callButton(page, "shared").click();
    const showsIt = (status) =>
      withPage(withLogin(page.url()), async (other) => {
        await eventually(() => texts(other, '#calls [aria-expanded="true"]').then(String), /^batch id=shared took/);
        assert.equal(await text(other, "#slow-status"), status);
        assert((await download(other, DOWNLOAD)).bytes.includes("shared"));
      });

    for (let job = 0; job < 12; job++) await puppet.run(repeat(100, call(`job${job}`, "usual", 1)), call(`job${job}`, "worse", 2000));
    await showsIt("12 of 13 stalls");
    await quiet(puppet, 62);
    await showsIt("0 stalls");

    await puppet.run("clear");
    await withPage(withLogin(page.url()), async (other) => {
      await eventually(() => text(other, "#slow"), /The call in the address cannot be shown, since it has gone\./);
    });
  }, { env }));

test("a closed call stays while it has the focus or selected text, though it is overtaken or leaves the window", async () => {
  const focus = (button) => button.focus();
  const select = (button) =>
    button.locator("bdi").evaluate(({ firstChild: words }) => getSelection().setBaseAndExtent(words, 9, words, 13));
  const ways = [[focus, () => document.activeElement.textContent.slice(9, 13)], [select, () => String(getSelection())]];
  for (const [hold, read] of ways) {
    await withService(stalled("mine"), async (page, puppet) => {
      await hold(callButton(page, "mine"));
      for (const name of ["a", "b", "c"]) await work(puppet, 1, [repeat(100, call(name, "usual", 1)), call(name, name, 1500)]);
      await eventually(() => text(page, "#slow-status"), "4 stalls");
      assert.equal(await page.evaluate(read), "mine");
      await quiet(puppet, 12);
      await eventually(() => text(page, "#slow-status"), "0 stalls");
      assert.deepEqual([await page.evaluate(read), await ids(page)], ["mine", ["mine"]]);

      await page.locator("h1").click();
      await eventually(() => page.locator("#slow").isHidden(), true);
    }, { env, path: "/?last=10s" });
  }
});

test("a waiter leads to its stall outside the window, and is then open in one place only", () =>
  withService(async (puppet) => {
    await stalled("cause")(puppet);
    await quiet(puppet, 12);
    await work(puppet, 1, [repeat(20, call("save", "usual", 20)), call("save", "waiter", 22)]);
  }, async (page, puppet) => {
    // The driven process cannot make one call wait for another, so the answers are given that link.
    const { stalls: { calls: [stall] }, longest } = (await pageData(puppet)).slow;
    const waiter = longest.calls.find(({ clauses }) => clauses[0].includes("id=waiter"));
    await page.route("**/call.json?*", async (route) => {
      const { call } = await (await route.fetch()).json();
      const link = call.is_stall ? { waiters: { count: 1, calls: [waiter] } } : { waited_for: { ...waiter, key: stall.key, is_stall: true } };
      await route.fulfill({ json: { call: { ...call, ...link } } });
    });

    await callButton(page, "waiter").first().click();
    await page.getByRole("link", { name: "Open the stall that it waited for" }).click();
    await eventually(() => text(page, ":focus"), /^batch id=cause took/);
    await page.locator(".waiters button").click();
    await eventually(() => texts(page, "#slow .slice bdi"), ["save", "save_alloc"]);
    assert.equal(await count(page, ".waterfall"), 1);
  }, { env, path: "/?last=10s#longest=all" }));

test("a refresh brings no files, and only the headline of a long call until that is opened", () =>
  withService(async (puppet) => {
    await stalled("stalled")(puppet);
    await work(puppet, 1, [repeat(20, call("save", "usual", 20)), call("save", "longest", 22)]);
  }, async (page, puppet) => {
    const { stalls, longest } = (await pageData(puppet)).slow;
    assert.deepEqual(stalls.calls.map((one) => one.file), [undefined]);
    assert.deepEqual(new Set(longest.calls.map((one) => Object.keys(one).sort().join())), new Set(["clauses,is_stall,key"]));

    await page.getByRole("button", { name: "Show", exact: true }).click();
    await callButton(page, "longest").first().click();
    assert((await download(page, DOWNLOAD)).bytes.includes("longest"));
    await work(puppet, 1, [call("save", "usual", 20)]);
    await eventually(() => entries(page, "save_alloc"), "22");
    assert.deepEqual(await texts(page, "#longest .slice bdi"), ["save", "save_alloc"]);
  }, { env }));
