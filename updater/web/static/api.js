// Asks the JSON routes. A failure is an Error whose message can be shown as it is, with the reply's
// `status` and `body` if there was one.

const TIMEOUT_SECONDS = 30;

export async function ask(route, parameters = {}, seconds = TIMEOUT_SECONDS) {
  // Not relative to the document: fetch refuses the login that its address may hold.
  const url = new URL(`api/${route}`, location.origin + location.pathname);
  url.search = new URLSearchParams(parameters);
  const reply = await fetch(url, { signal: AbortSignal.timeout(seconds * 1000) }).catch(() => {
    throw new Error("The updater does not answer. Check that `updater serve` is running.");
  });
  const body = await reply.json().catch(() => null);
  if (reply.ok && body !== null) return body;
  if (reply.status === 401) throw new Error("Reload the page, and give `API_TOKEN` as the password, with any name.");
  const foreign = `A proxy answered in the updater's place (HTTP ${reply.status}). Check both.`;
  throw Object.assign(new Error(body?.errors?.join(" ") ?? foreign), { status: reply.status, body });
}

/** Wraps a loader, so that a slow answer to an earlier question never replaces a newer one. */
export function latestOnly(load, onAnswer, onFailure) {
  let latest = 0;
  return async (...question) => {
    const own = ++latest;
    try {
      const answer = await load(...question);
      if (own === latest) onAnswer(answer);
    } catch (error) {
      if (own === latest) onFailure(error);
    }
  };
}
