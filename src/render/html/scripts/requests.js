// Asks the process that serves the live page for more data.

const PATIENCE_MS = 10_000;

/**
 * The address of one of the process's routes. A relative one would not do: the page may be served at
 * `/profile` with no slash at the end, and `fetch` refuses a password that the page's address has.
 * @param {string} route
 */
function routeAddress(route) {
  return `${location.origin}${location.pathname.replace(/\/?$/, "/")}${route}`;
}

/**
 * @param {string} route
 * @param {Object<string, string | number>} parameters
 * @param {string} key One that every answer of this route has.
 * @returns {Promise<any>} The answer, or an `Error` whose message tells the reader what the process did.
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
