// Makes elements, and updates the document without losing the reader's focus, selection or scroll
// position.

/**
 * @typedef {Object<string, string | number | boolean | null>} Attributes An attribute whose value
 *   is null is left out.
 */

/** @type {(id: string) => HTMLElement} */
const byId = (id) => document.getElementById(id);

/**
 * @template {Element} E
 * @param {E} made
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 * @returns {E}
 */
function filled(made, attributes, children) {
  for (const name in attributes) if (attributes[name] !== null) made.setAttribute(name, attributes[name]);
  made.append(...children);
  return made;
}

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {...(Node | string)} children A string becomes a text node.
 * @returns {HTMLElement}
 */
function element(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...(Node | string)} children
 * @returns {SVGElement}
 */
function svgElement(tag, attributes, ...children) {
  // The namespace comes from the page's own icon, which keeps every address out of the file.
  return filled(document.createElementNS(document.querySelector("svg").namespaceURI, tag), attributes, children);
}

/**
 * @param {string} text
 * @returns {HTMLElement} An element with the text, in which right-to-left characters cannot reorder
 *   the text around it.
 */
function isolated(text) {
  return element("bdi", {}, text);
}

/**
 * @param {string} text One of our own sentences.
 * @returns {(Node | string)[]} The sentence's pieces, in which text between backticks has become a
 *   `code` element.
 */
function withCode(text) {
  return text.split("`").map((part, at) => (at % 2 === 1 ? element("code", {}, part) : part));
}

/**
 * @param {Fact[]} facts A fact whose value is blank is left out.
 * @returns {HTMLElement}
 */
function factList(facts) {
  const item = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, isolated(value)));
  return element("dl", {}, ...facts.filter(([, value]) => value !== "").map(item));
}

/**
 * Makes the children of `parent` look like `children`, and reuses the existing nodes where it can.
 * An existing node is reused for the next of `children` that has the same tag and `data-key`. A
 * node that is passed in may therefore never reach the document, so put listeners on `parent`, and
 * never on the children.
 * @param {Element} parent
 * @param {(Node | string)[]} children
 */
function patch(parent, children) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  /**
   * @type {Map<string, ChildNode[]>} The existing nodes that have not been reused yet. Each list is
   *   in reverse order, so that `pop` gives the first.
   */
  const spare = new Map();
  for (let node = parent.lastChild; node; node = node.previousSibling) {
    if (!spare.get(identity(node))?.push(node)) spare.set(identity(node), [node]);
  }
  const nodes = children.map((child) => {
    const model = typeof child === "string" ? new Text(child) : child;
    const kept = spare.get(identity(model))?.pop() ?? model;
    if (kept !== model) makeLike(kept, model);
    return kept;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Changes `node` so that it has the text, or the attributes and children, of `model`.
 * @param {Element | Text} node
 * @param {Element | Text} model A node of the same kind.
 */
function makeLike(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  // Only the reader opens and closes a `details` element, so its `open` attribute is kept.
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  if (node instanceof HTMLInputElement) node.checked = model.checked;
  patch(node, [...model.childNodes]);
}

/**
 * Runs `change`, and then restores the focus and the selected text. A node loses both when it
 * moves, as a table's row does when another row overtakes it. If the focus was on a mark of a chart
 * that has gone, the mark that is now at the same index gets the focus.
 * @param {() => void} change
 */
function keepingPlace(change) {
  const [focused, selection] = [document.activeElement, getSelection()];
  const endsNow = () => [[selection.anchorNode, selection.anchorOffset], [selection.focusNode, selection.focusOffset]];
  const ends = selection.isCollapsed ? [] : endsNow();
  const wasAtEnd = ends.map(([node, offset]) => offset === node.length);
  const chart = focused?.closest("[data-marks]");
  const marksNow = () => [...(chart?.querySelectorAll("[data-tip]") ?? [])];
  const markIndex = marksNow().indexOf(focused);
  change();
  const heir = focused?.isConnected ? focused : (marksNow()[markIndex] ?? marksNow().at(-1));
  if (heir !== document.activeElement) heir?.focus({ preventScroll: true });
  if (ends.length === 0 || !ends.every(([node]) => node.isConnected)) return;
  const wanted = ends.flatMap(([node, offset], at) => {
    const length = node.length ?? node.childNodes.length;
    return [node, wasAtEnd[at] ? length : Math.min(offset, length)];
  });
  if (endsNow().flat().some((part, at) => part !== wanted[at])) selection.setBaseAndExtent(...wanted);
}

/**
 * @param {HTMLElement} target
 * @param {() => void} redraw It is called when the width of `target` has changed.
 */
function onResize(target, redraw) {
  let width = target.offsetWidth;
  new ResizeObserver(() => {
    // Redrawing changes the height, and an observer must not resize its own target. So it waits a frame.
    if (target.offsetWidth !== width) requestAnimationFrame(redraw);
    width = target.offsetWidth;
  }).observe(target);
}
