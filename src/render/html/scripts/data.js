// What the Rust side gives the page. Times are in nanoseconds, and null is what was not measured.
// Every string is untrusted, and reaches the document only as text.

/**
 * @typedef {object} Report
 * @property {string} title
 * @property {string} tab_title
 * @property {string} summary
 * @property {?string[]} advice If nothing was recorded, a sentence and then the points of a list.
 * @property {string[]} stuck
 * @property {string[]} stragglers
 * @property {string[]} verdicts Each may have several lines.
 * @property {string[]} notes
 * @property {string[]} warnings
 * @property {{stalls: Listing, longest: Listing}} slow `longest` has the kept calls that are neither stalls nor their waiters.
 * @property {Span[]} spans
 * @property {?Table} span_table
 * @property {TreeNode[]} tree Each node comes after its parent. Kernels are leaves, with a weight only by kernel time.
 * @property {string[]} kernel_names The whole names of the kernels in the tree.
 * @property {Record<Clock, string[]>} flame_notes
 * @property {Record<string, Fact[]>} launched By the key of a span, the longest kernels and copies that it launched itself.
 * @property {string} partly_timed_note
 * @property {Heat} heat
 * @property {Table[]} tables
 * @property {LiveData} [live] Only where a running process serves the page.
 */

/**
 * It also has each total of the table of figures, under its key in the snapshot, such as `errors`.
 * @typedef {object} Span
 * @property {string} key It names the span in the address, and from one refresh to the next.
 * @property {string} name With its labels.
 * @property {string} short_name
 * @property {string} target
 * @property {?string} kind What it is, if its entries are not its calls.
 * @property {string[]} lines The sentences on its card.
 * @property {Distribution[]} distributions
 */

/**
 * @typedef {object} Distribution
 * @property {string} title
 * @property {number} count
 * @property {?number} min_ns
 * @property {number} p50_ns
 * @property {number} mean_ns
 * @property {number} p99_ns
 * @property {?number} max_ns
 * @property {number} zero_count
 * @property {[index: number, count: number][]} buckets
 */

/** @typedef {{count: number, calls: SlowCall[]}} Listing How many calls there are, and the first of them. */

/**
 * The live page gets a stall without its file, and any other call with only its first clause. It
 * asks for the rest when the call is opened.
 * @typedef {object} SlowCall
 * @property {string} key It names the call in the address, and from one refresh to the next.
 * @property {boolean} is_stall
 * @property {string[]} clauses Those of the text report. The first says which call it was.
 * @property {Inside} [inside]
 * @property {?string} [file] Its file for Perfetto, in hexadecimal.
 * @property {Listing} [waiters] For a stall, the kept calls that waited for it.
 * @property {SlowCall} [waited_for] The stall that held it up, if the page can show that stall.
 */

/**
 * @typedef {object} Inside
 * @property {string} number The call's number in the snapshot.
 * @property {number} duration_ns
 * @property {?number} usual_ns
 * @property {?Table} parts
 * @property {{name: string, slices: Slice[]}[]} tracks
 * @property {string[]} links
 * @property {number} links_left_out
 */

/** @typedef {[part: number, start: number, ns: number]} Slice Its start is after the call's. */

/**
 * @typedef {object} TreeNode
 * @property {string} key It stands for the whole path to the node.
 * @property {?number} parent
 * @property {string} name Without the labels that it inherits.
 * @property {?string} span The key of its span, which `spans` may lack.
 * @property {string} span_name With all its labels.
 * @property {number} [kernel] If it is a kernel, its place in `kernel_names`. Its parent is then its span.
 * @property {Record<Clock, number>} weights
 * @property {Record<Clock, string>} times What its frame says.
 * @property {Fact[]} facts
 */

/**
 * @typedef {object} Heat
 * @property {string[]} ranks
 * @property {Clock} opens_on That of the worst straggler.
 * @property {HeatRow[]} host
 * @property {HeatRow[]} gpu
 * @property {HeatRow[]} kernel
 */

/**
 * @typedef {object} HeatRow
 * @property {string} span
 * @property {string} name
 * @property {string} short_name
 * @property {boolean} has_straggler
 * @property {boolean} is_estimated Whether a time is scaled up from the entries that were timed.
 * @property {(?number)[]} times For each rank.
 * @property {number} median
 */

/**
 * @typedef {object} Table
 * @property {string} id
 * @property {string} title
 * @property {{title: string, meaning: ?string, names_spans: boolean}[]} columns
 * @property {?Order} order That in which the rows come, if it is a column's.
 * @property {Row[]} rows
 * @property {number} [left_out] How many more rows there are, which the page does not have.
 * @property {string[]} [footnotes]
 * @property {{title: string, of: string}} [share] The column of shares that a filter adds up, and what they are shares of.
 */

/** @typedef {{column: number, descending: boolean}} Order */
/** @typedef {{span: ?string, cells: Cell[], whole?: string}} Row `whole` is the name that its first cell is short for. */
/** @typedef {[text: string, value?: ?number, caveat?: string]} Cell */

/**
 * @typedef {object} LiveData
 * @property {Outermost[]} outermost
 * @property {number} failed_inside How many calls of the spans that are not outermost failed.
 * @property {?number} last_ns The time that was asked for, or null for everything.
 * @property {{process: string, clears: number}} origin Elapsed times count from the start of this process, or from this `clear`.
 * @property {number} start_ns The elapsed time at which the window begins.
 * @property {number} covered_ns
 * @property {number} end_unix_ms When the window ends, by the process's clock.
 * @property {boolean} is_everything
 * @property {boolean} is_enabled
 * @property {?{key: string, name: string, has_latency: boolean, steps: Step[]}} trend
 */

/**
 * The calls of one outermost span in the window, summed over its labels.
 * @typedef {object} Outermost
 * @property {string} span The key of its busiest series.
 * @property {string} name
 * @property {number} calls
 * @property {number} failed
 * @property {?number} p99_ns
 * @property {number} in_flight
 * @property {number} stuck
 * @property {?number} oldest_ns
 */

/**
 * @typedef {object} Step
 * @property {number} start_ns An elapsed time.
 * @property {number} length_ns
 * @property {number} calls
 * @property {number} errors The calls that failed, or if the span has no latency, the entries.
 * @property {?number} p50_ns
 * @property {?number} p99_ns
 * @property {?number} max_ns
 */

/** @typedef {[name: string, value: string]} Fact */
/** @typedef {"host" | "gpu" | "kernel" | "idle"} Clock */

/** Stands for the key of a span, for work that was launched outside any. */
const NO_SPAN = "0";

/** @type {Clock[]} */
const CLOCKS = ["host", "gpu", "kernel", "idle"];
const CLOCK_NAMES = { host: "host", gpu: "GPU", kernel: "kernel", idle: "idle" };
const CLOCK_TITLES = { host: "Host", gpu: "GPU", kernel: "Kernel", idle: "Idle" };
