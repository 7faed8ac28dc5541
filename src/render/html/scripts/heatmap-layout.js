// How the heat map shares its width among the spans' names, the ranks and the summaries. Nothing
// here touches the document. All widths are in pixels.

/** The narrowest cells that have room for a time, for a ratio, and for only a colour. */
const TIME_CELL = 58;
const RATIO_CELL = 28;
const COLOUR_CELL = 12;
/** A narrower map has no room for summaries. */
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
 * @property {[number, number][]} columns The ranks of each cell in a row, without their end.
 * @property {number} cellWidth
 */

/**
 * @param {number} width
 * @param {[number, number]} range Of ranks, without its end.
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
  // With no summaries the cells have the only figures, so each stays wide enough for one.
  if (width < SUMMARISED_MAP) return layout(120, [], RATIO_CELL);

  // The names and then a summary give way, if that lets each rank have a cell with a figure.
  const choices = [
    layout(240, [MEDIAN, SLOWEST], TIME_CELL),
    layout(160, [MEDIAN, SLOWEST], RATIO_CELL),
    layout(140, [MEDIAN], RATIO_CELL),
  ];
  return choices.find(({ columns }) => columns.length === to - from) ?? layout(240, [MEDIAN, SLOWEST], COLOUR_CELL);
}
