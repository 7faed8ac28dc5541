// Where the frames of the flame graph go, and which of them a search finds. Nothing here touches the
// document. A node's id is its place in the list of nodes, and node 0 is a root above the data's own.

/**
 * The call tree as one clock sees it.
 * @typedef {object} Shape
 * @property {number[]} weights
 * @property {number[][]} children Those with a weight, widest first.
 */

/**
 * One rectangle. Its place and width are fractions of the view.
 * @typedef {object} Frame
 * @property {number} id The node, or the widest of those that the block stands for.
 * @property {number} left
 * @property {number} width
 * @property {number[]} [block] Siblings too narrow to draw.
 */

/**
 * @typedef {object} Matches
 * @property {Set<number>} ids
 * @property {Float64Array} weights The matched weight in and under each node. A match inside a
 *   match counts once.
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
 * @returns {number[]} The nodes from the root to it.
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
 * @param {number} narrowest As a fraction of the view.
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
 * @returns {string} What the search looks in. For a kernel that is what the table of kernels searches too.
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
