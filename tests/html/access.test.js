// Logging in to the listener, and the page under a prefix of an application's own router.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { withPage } from "./browser.js";
import { pass, repeat, span, startPuppet } from "./puppet.js";
import { download, eventually, spanButton, text } from "./reader.js";
import { TOKEN, choose, entries } from "./service.js";

const REFUSED = { excused: /status of 401/ };

/** Runs `check` on a process that has had a stall with the detail `id=alice`. */
async function withStall(env, check) {
  const puppet = await startPuppet({ TRACING_GPU_DETAILS: "id", TRACING_GPU_TIMELINE: "on", ...env });
  try {
    await puppet.run(repeat(200, batch("usual", 5)), batch("alice", 900));
    await check(puppet);
  } finally {
    await puppet.kill();
  }
}

const batch = (id, ms) => span({ name: "batch", id }, span("alloc", pass(ms)));
/** Chromium takes this name for loopback, while the listener takes it for another machine's. */
const asIfElsewhere = (address) => address.replace("127.0.0.1", "gpu7.localhost");

/** Uses each route that the page has. */
async function checkThePageWorks(page, puppet) {
  await puppet.run(batch("usual", 5));
  await eventually(() => entries(page, "batch"), "202");
  await choose(page, "Everything");
  await eventually(() => text(page, "#covered"), /^All /);
  await page.getByRole("button", { name: "id=alice took" }).first().click();
  assert((await download(page, "Download this call for Perfetto")).bytes.includes("alice"));
  assert((await download(page, "Download the timeline")).bytes.includes("alice"));

  await page.getByRole("button", { name: "Pause" }).click();
  const [plots] = await Promise.all([page.waitForResponse(/\/trend\.json/), spanButton(page, "alloc").click()]);
  assert(plots.ok());
  assert.equal(await text(page, "#trouble"), "");
}

test("the printed address logs a browser on another machine in, and leaves no token behind", () =>
  withStall({ TRACING_GPU_LISTEN: 0 }, (puppet) =>
    withPage(asIfElsewhere(puppet.pageAddress), async (page) => {
      assert.equal(page.url(), `http://${asIfElsewhere(puppet.address)}/`);
      assert.deepEqual(await page.evaluate(() => [document.referrer, document.cookie]), ["", ""]);
      await checkThePageWorks(page, puppet);
    })));

test("on loopback with no login the page has no details, and says how to get them", () =>
  withStall({ TRACING_GPU_LISTEN: 0 }, (puppet) =>
    withPage(`http://${puppet.address}`, async (page) => {
      assert.match(await text(page, "#calls"), /batch took 900 ms/);
      assert(!(await page.content()).includes("alice"));
      assert(await page.getByText("To see them, open the address that the process printed").isVisible());
      assert(!(await download(page, "Download the timeline")).bytes.includes("alice"));
    })));

test("with a token, a shared view asks for it and then opens", () =>
  withStall({ TRACING_GPU_LISTEN: 0, TRACING_GPU_TOKEN: TOKEN }, (puppet) => {
    const shared = `http://${asIfElsewhere(puppet.address)}/?last=5m#theme=dark`;
    return withPage(shared, async (page) => {
      const logIn = async (token) => {
        await page.getByLabel("Token").fill(token);
        await page.getByRole("button", { name: "Log in" }).click();
      };
      await logIn("wrong");
      await page.getByText("That is not this process's token.").waitFor();
      await logIn(TOKEN);
      await page.locator("#live").waitFor();
      assert.equal(page.url(), shared);
      await checkThePageWorks(page, puppet);
    }, REFUSED);
  }));

test("another site can link to the page, and cannot use the browser's login", () =>
  withStall({ TRACING_GPU_LISTEN: 0 }, async (puppet) => {
    const ours = `http://${asIfElsewhere(puppet.address)}`;
    const html = `<link rel="icon" href="data:,"><a href="${ours}/">the page</a><iframe src="${ours}/report.txt"></iframe>`;
    const other = createServer((_, answer) => answer.setHeader("content-type", "text/html").end(html));
    await once(other.listen(0, "127.0.0.1"), "listening");
    try {
      await withPage(asIfElsewhere(puppet.pageAddress), async (page) => {
        const [framed] = await Promise.all([page.waitForResponse(/report\.txt/), page.goto(`http://127.0.0.1:${other.address().port}`)]);
        assert.equal(framed.status(), 401);
        await page.getByRole("link", { name: "the page" }).click();
        await page.getByRole("button", { name: "id=alice took" }).first().waitFor();
      }, { excused: /status of 401|^Blocked autofocusing/ });
    } finally {
      other.close();
      other.closeAllConnections();
    }
  }));

for (const [login, ending] of [["", ""], ["", "/"], ["", "?last=5m"], ["admin:password@", ""]]) {
  test(`the page works on an application's router, at http://${login}HOST/admin/profile${ending}`, () =>
    withStall({ TEST_PREFIX: "/admin/profile" }, async (puppet) => {
      const requests = await withPage(`http://${login}${puppet.address}/admin/profile${ending}`, (page) => checkThePageWorks(page, puppet));
      const paths = requests.filter((url) => url.startsWith("http")).map((url) => new URL(url).pathname);
      assert.deepEqual(paths.filter((path) => !path.startsWith("/admin/profile")), []);
    }));
}
