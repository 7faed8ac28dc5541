// Draws one slow call. When the call is open, it shows its waterfall, its parts and its links.

/**
 * The open call, which is the one that the address names, with as much of its data as the page has.
 * @typedef {object} Opened
 * @property {SlowCall} call
 * @property {string} lack Why the page lacks the call's waterfall or file. It is blank if nothing
 *   is lacking.
 * @property {(key: string) => string} addressOf Gives the address at which another call is open.
 */

/**
 * @param {Table} parts
 * @returns {HTMLElement}
 */
function drawParts({ columns, rows }) {
  const heading = ({ title, meaning }) => element("th", { scope: "col", title: meaning }, title);
  const row = ({ cells: [[name], ...others] }) =>
    element("tr", {}, element("th", { scope: "row" }, isolated(name)), ...others.map(([text]) => element("td", {}, text)));
  const head = element("thead", {}, element("tr", {}, ...columns.map(heading)));
  const table = element("table", { class: "figures", "aria-label": "Parts" }, head, element("tbody", {}, ...rows.map(row)));
  return element("div", { class: "scroller" }, table);
}

/**
 * @param {Inside} inside
 * @returns {HTMLElement}
 */
function drawLinks({ links, links_left_out }) {
  const items = links.map((link) => element("li", {}, isolated(link)));
  if (links_left_out > 0) items.push(element("li", {}, `${formatCount(links_left_out)} more`));
  return element("div", { class: "links" }, element("h3", {}, "It follows from"), element("ul", {}, ...items));
}

/**
 * @param {Opened} opened
 * @returns {HTMLElement}
 */
function drawInside({ call: { inside, file, waited_for }, lack, addressOf }) {
  if (!inside) return element("p", { class: "help" }, lack);
  const beside = [inside.parts && drawParts(inside.parts), inside.links.length + inside.links_left_out > 0 && drawLinks(inside)];
  const link = (key, attributes, text) => element("a", { "data-key": key, ...attributes }, text);
  const foot = [
    waited_for && link("stall", { href: addressOf(waited_for.key), "data-opens": waited_for.key }, "Open the stall that it waited for"),
    file && link("file", { href: fileAddress(file), download: `slow-call-${inside.number}.pftrace` }, "Download this call for Perfetto"),
    lack && element("span", {}, lack),
  ];
  return element(
    "div",
    { class: "inside" },
    drawWaterfall(inside),
    element("div", { class: "beside" }, ...beside.filter(Boolean)),
    element("p", { class: "help" }, ...foot.filter(Boolean)),
  );
}

/**
 * @param {string} hex
 * @returns {string} A `data:` address that holds the file itself, so that the download needs no
 *   process.
 */
function fileAddress(hex) {
  return `data:application/octet-stream,${hex.replace(/../g, "%$&")}`;
}

/**
 * @param {SlowCall} stall
 * @param {Opened} opened
 * @returns {HTMLElement}
 */
function drawWaiters({ key, waiters: { count, calls } }, opened) {
  const items = calls.map((waiter) => drawCall(waiter, opened, { stallKey: key }));
  const more = count > calls.length ? [element("p", { class: "help" }, `${formatCount(count - calls.length)} more are not listed.`)] : [];
  const heading = element("h3", {}, "Kept calls that waited for it");
  return element("div", { class: "waiters", "data-key": "waiters" }, heading, element("ul", { class: "calls" }, ...items), ...more);
}

/**
 * @param {SlowCall} call
 * @param {?string} key
 * @returns {SlowCall | undefined} Whichever of the call and its waiters has this key.
 */
function findWithin(call, key) {
  return [call, ...(call.waiters?.calls ?? [])].find((one) => one.key === key);
}

/**
 * A stall always shows its explanation. Any other call is one line until it is opened.
 * @param {SlowCall} listed
 * @param {?Opened} opened
 * @param {{stallKey?: string, remark?: ?string}} place `stallKey` is set for a waiter that is
 *   listed under a stall, so that closing the waiter opens that stall again. `remark` is a line to
 *   show with the call.
 * @returns {HTMLElement}
 */
function drawCall(listed, opened, { stallKey = "", remark = null }) {
  const isOpen = listed.key === opened?.call.key;
  const call = isOpen ? opened.call : listed;
  const [headline, ...clauses] = call.clauses;
  const hasWaiters = call.waiters?.count > 0 && opened && findWithin(call, opened.call.key);
  const children = [
    element("button", { type: "button", "aria-expanded": isOpen, "data-opens": isOpen ? stallKey : call.key }, isolated(headline)),
    (call.is_stall || isOpen) && element("ul", { class: "clauses" }, ...clauses.map((clause) => element("li", {}, isolated(clause)))),
    remark && element("p", { class: "remark", "data-key": "remark" }, remark),
    isOpen && drawInside(opened),
    hasWaiters && drawWaiters(call, opened),
  ];
  return element("li", { "data-key": call.key, class: call.is_stall ? "stall" : null }, ...children.filter(Boolean));
}
