// What the histograms and the plots over time share: columns that tell their figures in a tooltip,
// to the pointer and to the keyboard.

/**
 * @param {{place: Attributes, tip: Tip}[]} columns A place has an `x`, a `y`, a `width` and a `height`.
 * @returns {SVGElement} They are one tab stop, and the arrow keys move among them.
 */
function chartColumns(columns) {
  const draw = ({ place, tip }, at) => {
    const facts = tip.facts.filter(([, value]) => value !== "").map((fact) => fact.join(" "));
    const label = `${tip.title}: ${facts.join(", ")}`;
    const attributes = { class: "column", role: "img", "aria-label": label, tabindex: at === 0 ? 0 : -1 };
    return svgElement("rect", { ...attributes, ...place, "data-tip": JSON.stringify(tip) });
  };
  return svgElement("g", { "data-key": "columns" }, ...columns.map(draw));
}

/** @param {Element} area Where charts are drawn. */
function listenToCharts(area) {
  const tipOf = (target) => JSON.parse(target.dataset.tip ?? null);
  tooltip.follow(area, tipOf);
  area.addEventListener("focusin", ({ target }) => {
    if (target.matches(".column:focus-visible")) tooltip.showAt(target, () => tipOf(target));
  });
  area.addEventListener("keydown", (event) => {
    const { previousSibling, nextSibling, parentNode: { firstChild, lastChild } } = event.target;
    const to = { ArrowLeft: previousSibling, ArrowRight: nextSibling, Home: firstChild, End: lastChild }[event.key];
    if (!event.target.matches(".column") || to === undefined || hasModifier(event)) return;
    event.preventDefault();
    to?.focus();
  });
}
