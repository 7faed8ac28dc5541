// Works out where the frames of the flame graph go, and which of them a search finds. Nothing here
// touches the document.
//
// A node's id is its index in the list of nodes. Node 0 is an added root, above all the nodes of
// the data.

/**
 * The call tree, weighed by one kind of time.
 * @typedef {object} Shape
 * @property {number[]} weights
 * @property {number[][]} children For each node, its children that have any weight, the widest
 *   first.
 */

/**
 * One rectangle of the graph. `left` and `width` are fractions of the graph's width.
 * @typedef {object} Frame
 * @property {number} id The node, or for a block its widest node.
 * @property {number} left
 * @property {number} width
 * @property {number[]} [block] If the frame stands for several siblings that are too narrow to
 *   draw, their ids.
 */

/**
 * @typedef {object} Matches
 * @property {Set<number>} ids
 * @property {Float64Array} weights The weight of the matches in and under each node. A match inside
 *   another match adds nothing.
 * @property {Uint32Array} counts The matches in and under each node.
 */

/**
 * @param {TreeNode[]} tree
 * @returns {TreeNode[]}
 */
function withRoot(tree) {
  const [weights, times] = [{ host: 0, gpu: 0, kernel: 0, idle: 0 }, { host: "", gpu: "", kernel: "", idle: "" }];
  const root = { key: "", parent: null, name: "all spans", span: null, weights, times, facts: [] };
  return [root, ...tree.map((node) => ({ ...node, parent: (node.parent ?? -1) + 1 }))];
}

/**
 * @param {TreeNode[]} nodes
 * @param {number} id
 * @returns {number[]} The ids of the nodes from the root down to this node.
 */
function pathTo(nodes, id) {
  const path = [];
  for (let at = id; at !== null; at = nodes[at].parent) path.push(at);
  return path.reverse();
}

/**
 * @param {TreeNode[]} nodes
 * @param {Clock} clock
 * @returns {Shape}
 */
function shapeOf(nodes, clock) {
  const weights = nodes.map((node) => node.weights[clock]);
  const children = nodes.map(() => []);
  nodes.forEach(({ parent }, id) => {
    if (parent === null || weights[id] === 0) return;
    children[parent].push(id);
    if (parent === 0) weights[0] += weights[id];
  });
  for (const siblings of children) siblings.sort((a, b) => weights[b] - weights[a]);
  return { weights, children };
}

/**
 * @param {TreeNode[]} nodes
 * @param {Shape} shape
 * @param {number} zoomed The node that fills the view.
 * @param {number} narrowest The least width of a frame, as a fraction of the graph's width.
 * @returns {Frame[][]} The frames at each depth.
 */
function layOutFrames(nodes, { weights, children }, zoomed, narrowest) {
  const whole = weights[zoomed];
  const rows = pathTo(nodes, zoomed).map((id) => [{ id, left: 0, width: 1 }]);
  for (;;) {
    const row = [];
    for (const parent of rows.at(-1).filter((frame) => !frame.block)) {
      let left = parent.left;
      for (const [at, id] of children[parent.id].entries()) {
        const width = weights[id] / whole;
        if (width < narrowest) {
          const block = children[parent.id].slice(at);
          row.push({ id, left, width: sum(block.map((id) => weights[id])) / whole, block });
          break;
        }
        row.push({ id, left, width });
        left += width;
      }
    }
    if (row.length === 0) return rows;
    rows.push(row);
  }
}

/**
 * @param {TreeNode[]} nodes
 * @param {string[]} kernelNames
 * @param {number} id
 * @returns {string} The text in which the search looks. For a kernel it is the same text that the
 *   table of kernels searches.
 */
function searchedText(nodes, kernelNames, id) {
  const { name, span_name, kernel, parent } = nodes[id];
  return kernel === undefined ? span_name : `${name} ${kernelNames[kernel]} ${nodes[parent].span_name}`;
}

/**
 * @param {TreeNode[]} nodes
 * @param {string[]} kernelNames
 * @param {Shape} shape
 * @param {string} query
 * @returns {Matches}
 */
function findMatches(nodes, kernelNames, shape, query) {
  const [ids, matches] = [new Set(), matcher(query)];
  const [weights, counts] = [new Float64Array(nodes.length), new Uint32Array(nodes.length)];
  for (let id = nodes.length - 1; id > 0 && query !== ""; id--) {
    if (shape.weights[id] > 0 && matches(searchedText(nodes, kernelNames, id))) {
      ids.add(id);
      weights[id] = shape.weights[id];
      counts[id]++;
    }
    weights[nodes[id].parent] += weights[id];
    counts[nodes[id].parent] += counts[id];
  }
  return { ids, weights, counts };
}
