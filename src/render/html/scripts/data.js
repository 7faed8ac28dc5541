// The types of the data that the Rust side gives the page. Times are in nanoseconds, and null means
// that something was not measured.
//
// Every string is untrusted, and must reach the document only as text, never as HTML.

/**
 * @typedef {object} Report
 * @property {string} title
 * @property {string} tab_title
 * @property {string} summary
 * @property {?string[]} advice If nothing was recorded, what to check: a sentence, and then the
 *   points of a list.
 * @property {string[]} stuck
 * @property {string[]} stragglers
 * @property {string[]} verdicts Each may have several lines.
 * @property {string[]} notes
 * @property {string[]} warnings
 * @property {{stalls: Listing, longest: Listing}} slow A stall is a call that took far longer than
 *   usual, and its waiters are the calls that it held up. `longest` has the other calls that were
 *   kept, for being among the longest of their series.
 * @property {Span[]} spans
 * @property {?Table} span_table
 * @property {TreeNode[]} tree The call tree, in which each node comes after its parent. Kernels are
 *   its leaves, and have a weight only by kernel time.
 * @property {string[]} kernel_names The whole names of the kernels in the tree.
 * @property {Record<Clock, string[]>} flame_notes
 * @property {Record<string, Fact[]>} launched For each span's key, the longest kernels and copies
 *   that the span launched itself.
 * @property {string} partly_timed_note
 * @property {Heat} heat
 * @property {Table[]} tables
 * @property {LiveData} [live] It is present only if a running process serves the page.
 */

/**
 * One series. Besides these properties, it has each of the series' totals under the key that the
 * snapshot uses, such as `errors`.
 * @typedef {object} Span
 * @property {string} key Identifies the span in the address, and from one refresh to the next.
 * @property {string} name The name with its labels.
 * @property {string} short_name
 * @property {string} target
 * @property {?string} kind "async" or "wait" for a span that is timed by its latency, and otherwise
 *   null.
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

/**
 * @typedef {{count: number, calls: SlowCall[]}} Listing All or the start of a list. `count` is
 *   its full length, and `calls` has its first items.
 */

/**
 * One slow call. At first, the live page gets a stall without its file, and any other call with
 * only its first clause. It asks the process for the rest when the reader opens the call.
 * @typedef {object} SlowCall
 * @property {string} key Identifies the call in the address, and from one refresh to the next.
 * @property {boolean} is_stall
 * @property {string[]} clauses The explanation, as in the text report. The first clause says which
 *   call it was.
 * @property {Inside} [inside]
 * @property {?string} [file] Its file for Perfetto, in hexadecimal.
 * @property {Listing} [waiters] For a stall, the kept calls that waited for it.
 * @property {SlowCall} [waited_for] The stall that held it up, if the page can show that stall.
 */

/**
 * @typedef {object} Inside What a slow call shows when it is open.
 * @property {string} number The call's number in the snapshot.
 * @property {number} duration_ns
 * @property {?number} usual_ns
 * @property {?Table} parts
 * @property {{name: string, slices: Slice[]}[]} tracks
 * @property {string[]} links
 * @property {number} links_left_out
 */

/**
 * @typedef {[part: number, start: number, ns: number]} Slice One entry. `part` is an index into the
 *   rows of `Inside.parts`, and `start` is counted from the start of the call.
 */

/**
 * @typedef {object} TreeNode
 * @property {string} key A hash of the whole path to the node.
 * @property {?number} parent
 * @property {string} name The name without the labels that the node inherits.
 * @property {?string} span The key of its span. `Report.spans` may lack that span.
 * @property {string} span_name The name with all its labels.
 * @property {number} [kernel] For a kernel, its index in `Report.kernel_names`. Its parent is then
 *   the span that launched it.
 * @property {Record<Clock, number>} weights
 * @property {Record<Clock, string>} times The time that is written on its frame in the flame graph.
 * @property {Fact[]} facts
 */

/**
 * @typedef {object} Heat
 * @property {string[]} ranks
 * @property {Clock} opens_on The kind of time to show first, which is the one in which the worst
 *   straggler is slow.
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
 * @property {(?number)[]} times The time of each rank.
 * @property {number} median
 */

/**
 * @typedef {object} Table
 * @property {string} id
 * @property {string} title
 * @property {{title: string, meaning: ?string, names_spans: boolean}[]} columns
 * @property {?Order} order The column by which the rows are already sorted, if there is one.
 * @property {Row[]} rows
 * @property {number} [left_out] How many further rows were left out of the page's data.
 * @property {string[]} [footnotes]
 * @property {{title: string, of: string}} [share] The title of a column of shares, which the page
 *   adds up over the rows that match the filter, and what they are shares of.
 */

/** @typedef {{column: number, descending: boolean}} Order */
/**
 * @typedef {{span: ?string, cells: Cell[], whole?: string}} Row If the first cell has a shortened
 *   name, `whole` is the whole name.
 */
/** @typedef {[text: string, value?: ?number, caveat?: string]} Cell */

/**
 * @typedef {object} LiveData The live page shows a window of time, which is the recent past or the
 *   whole run.
 * @property {Outermost[]} outermost
 * @property {number} failed_inside How many calls of the spans that are not outermost failed.
 * @property {?number} last_ns The length of window that was asked for, or null for the whole run.
 * @property {{process: string, clears: number}} origin What elapsed times count from: the start of
 *   this process, or its latest `clear`.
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
 * @typedef {object} Step One step of time in the plots of a span.
 * @property {number} start_ns The elapsed time at which the step begins.
 * @property {number} length_ns
 * @property {number} calls
 * @property {number} errors The calls that failed, or for a span that is not timed by its latency,
 *   the entries that had an error.
 * @property {?number} p50_ns
 * @property {?number} p99_ns
 * @property {?number} max_ns
 */

/** @typedef {[name: string, value: string]} Fact */
/** @typedef {"host" | "gpu" | "kernel" | "idle"} Clock A kind of time. */

/** The span key of work that was launched in no span. It must match `NO_SPAN_KEY` in Rust. */
const NO_SPAN = "0";

/** @type {Clock[]} */
const CLOCKS = ["host", "gpu", "kernel", "idle"];
const CLOCK_NAMES = { host: "host", gpu: "GPU", kernel: "kernel", idle: "idle" };
const CLOCK_TITLES = { host: "Host", gpu: "GPU", kernel: "Kernel", idle: "Idle" };
