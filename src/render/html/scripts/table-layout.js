// The order of a table's rows and of its columns. Nothing here touches the document.

/**
 * @param {Table} table
 * @param {?string} setting The title of the column to sort by, with `-` before it for the largest
 *   first.
 * @returns {?Order}
 */
function orderOf({ columns }, setting) {
  const column = columns.findIndex(({ title }) => title === setting?.replace(/^-/, ""));
  return column < 0 ? null : { column, descending: setting.startsWith("-") };
}

/** @type {(table: Table, column: number) => boolean} */
const hasNumbers = ({ rows }, column) => rows.some(({ cells }) => typeof cells[column][1] === "number");

/**
 * @param {Table} table
 * @param {?string} setting
 * @returns {Row[]} The sorted rows. Blank cells come last in both directions.
 */
function sortedRows(table, setting) {
  const order = orderOf(table, setting);
  if (!order) return table.rows;
  const isNumeric = hasNumbers(table, order.column);
  const valueOf = ({ cells }) => (isNumeric ? (cells[order.column][1] ?? null) : cells[order.column][0] || null);
  const compare = isNumeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  return table.rows.toSorted((one, other) => {
    const [a, b] = [valueOf(one), valueOf(other)];
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return order.descending ? compare(b, a) : compare(a, b);
  });
}

/**
 * A phone has room for only two or three figures beside a name. So on a phone, these columns come
 * first in any table that has a p99.
 */
const LEADING_ON_A_PHONE = ["Total", "p99", "Failed"];

/**
 * @param {Table} table
 * @param {boolean} isPhone
 * @returns {string[]} The titles of the columns that come right after the first.
 */
function leadingTitles({ columns, share }, isPhone) {
  if (!isPhone) return [];
  if (share) return ["Total", share.title];
  return columns.some(({ title }) => title === "p99") ? LEADING_ON_A_PHONE : [];
}

/**
 * @param {Table} table
 * @param {boolean} isPhone
 * @param {boolean} isNarrow Whether the screen is so narrow that a second column of names must come
 *   after the figures.
 * @returns {Table} The same table, with its columns in the order for this screen.
 */
function arranged(table, isPhone, isNarrow) {
  const titles = table.columns.map(({ title }) => title);
  const leading = leadingTitles(table, isPhone).map((title) => titles.indexOf(title)).filter((at) => at > 0);
  const early = [...titles.keys()].filter((at) => !(isNarrow && table.columns[at].names_spans));
  const places = [...new Set([0, ...leading, ...early, ...titles.keys()])];
  if (places.every((place, at) => place === at)) return table;
  const reorder = (list) => places.map((at) => list[at]);
  return {
    ...table,
    columns: reorder(table.columns),
    order: table.order && { ...table.order, column: places.indexOf(table.order.column) },
    rows: table.rows.map((row) => ({ ...row, cells: reorder(row.cells) })),
  };
}
