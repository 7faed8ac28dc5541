// The code that the histograms, the plots over time and the waterfalls share. A "mark" is a part of
// a chart, such as a bar, that shows its figures in a tooltip when the reader points at it, taps it
// or moves the keyboard's focus to it.

/**
 * All the marks inside an element that has `data-marks` are one stop for the Tab key, and the arrow
 * keys move among them.
 * @param {Tip} tip
 * @param {boolean} isFirst
 * @returns {Attributes} The attributes that make an element a mark.
 */
function markAttributes(tip, isFirst) {
  const facts = tip.facts.filter(([, value]) => value !== "").map((fact) => fact.join(" "));
  return { "aria-label": `${tip.title}: ${facts.join(", ")}`, tabindex: isFirst ? 0 : -1, "data-tip": JSON.stringify(tip) };
}

/**
 * @param {{place: Attributes, tip: Tip}[]} columns Each `place` has an `x`, a `y`, a `width`, a
 *   `height` and a `data-key`.
 * @returns {SVGElement}
 */
function chartColumns(columns) {
  const draw = ({ place, tip }, at) => svgElement("rect", { class: "column", role: "img", ...place, ...markAttributes(tip, at === 0) });
  return svgElement("g", { "data-key": "columns", "data-marks": true }, ...columns.map(draw));
}

/** @param {Element} area An element in which charts are drawn. */
function listenToCharts(area) {
  const tipOf = (target) => JSON.parse(target.closest("[data-tip]")?.dataset.tip ?? null);
  tooltip.follow(area, tipOf);
  // This must not scroll, since a refresh can give the focus back to a mark that is out of sight.
  area.addEventListener("focusin", ({ target }) => {
    if (target.matches("[data-tip]:focus-visible")) tooltip.showBeside(target, () => tipOf(target));
  });
  area.addEventListener("keydown", (event) => {
    if (!event.target.matches("[data-tip]") || hasModifier(event)) return;
    const marks = [...event.target.closest("[data-marks]").querySelectorAll("[data-tip]")];
    const at = marks.indexOf(event.target);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: marks.length - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    marks[to]?.scrollIntoView({ block: "nearest" });
    marks[to]?.focus();
  });
}
