// Asks the process that serves the live page for more data.

/** How long a request waits for its answer. */
const PATIENCE_MS = 10_000;

/**
 * The full address of one of the process's routes. A relative address would not do, for two
 * reasons. The page may be served at `/profile`, with no slash at the end. And the page's address
 * may have a password in it, which `fetch` refuses.
 * @param {string} route
 */
function routeAddress(route) {
  return `${location.origin}${location.pathname.replace(/\/?$/, "/")}${route}`;
}

/**
 * @param {string} route
 * @param {Object<string, string | number>} parameters
 * @param {string} key A key that every valid answer of this route has.
 * @returns {Promise<any>} The answer, or an `Error` whose message completes the sentence "The
 *   process …".
 */
async function askProcess(route, parameters, key) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  let answer, text;
  try {
    answer = await fetch(`${routeAddress(route)}?${new URLSearchParams(parameters)}`, { signal });
    text = await answer.text();
  } catch {
    return new Error(signal.aborted ? `has not answered for ${PATIENCE_MS / 1000} s` : "is not answering");
  }
  if (!answer.ok) return new Error(`answers with error ${answer.status} (${text.trim().slice(0, 200)})`);
  const data = await new Response(text).json().catch(() => null);
  return data?.[key] === undefined ? new Error("answers with something that is not a report") : data;
}
