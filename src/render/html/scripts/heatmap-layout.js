// Shares the heat map's width among the spans' names, the ranks' cells and the summaries, which are
// the columns "Median" and "Slowest". Nothing here touches the document. All widths are in pixels.

/**
 * The least width of a cell that shows a time, of one that shows a ratio, and of one that shows
 * only a colour.
 */
const TIME_CELL = 58;
const RATIO_CELL = 28;
const COLOUR_CELL = 12;
/** A map that is narrower than this has no room for summaries. */
const SUMMARISED_MAP = 560;

/** @typedef {[title: string, width: number]} Summary */
/** @type {Summary} */
const MEDIAN = ["Median", 72];
/** @type {Summary} */
const SLOWEST = ["Slowest", 140];

/**
 * @typedef {object} HeatLayout
 * @property {number} nameWidth
 * @property {Summary[]} summaries
 * @property {[number, number][]} columns For each cell of a row, its first rank and the rank after
 *   its last.
 * @property {number} cellWidth
 */

/**
 * @param {number} width
 * @param {[number, number]} range The first rank to show, and the rank after the last.
 * @returns {HeatLayout}
 */
function layOutHeat(width, [from, to]) {
  const layout = (widestName, summaries, narrowestCell) => {
    const nameWidth = Math.min(width * 0.3, widestName);
    const room = width - nameWidth - sum(summaries.map(([, pixels]) => pixels));
    const perCell = Math.ceil((to - from) / Math.max(2, Math.floor(room / narrowestCell)));
    const columns = [];
    for (let at = from; at < to; at += perCell) columns.push([at, Math.min(at + perCell, to)]);
    return { nameWidth, summaries, columns, cellWidth: room / columns.length };
  };
  // With no summaries, the only figures are in the cells, so each cell stays wide enough for a
  // ratio.
  if (width < SUMMARISED_MAP) return layout(120, [], RATIO_CELL);

  // The names are narrowed, and then one summary is dropped, if that gives each rank its own cell
  // with a figure in it.
  const choices = [
    layout(240, [MEDIAN, SLOWEST], TIME_CELL),
    layout(160, [MEDIAN, SLOWEST], RATIO_CELL),
    layout(140, [MEDIAN], RATIO_CELL),
  ];
  return choices.find(({ columns }) => columns.length === to - from) ?? layout(240, [MEDIAN, SLOWEST], COLOUR_CELL);
}
