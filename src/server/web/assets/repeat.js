// The access log has a line for each refused request, so those are repeated less and less often.
const LONGEST_PAUSE_MS = 10_000;

/**
 * Runs `task` again and again while the page is visible, never twice at once. What it throws goes to
 * `onError`. Returns a function that cuts the current pause short.
 */
export function repeatWhileVisible(intervalMs, task, onError) {
  let timer;
  let running = false;
  let pauseMs = intervalMs;

  async function run() {
    clearTimeout(timer);
    if (running || document.hidden) return;
    running = true;
    try {
      await task();
      pauseMs = intervalMs;
    } catch (error) {
      pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
      onError(error);
    }
    running = false;
    timer = setTimeout(run, pauseMs);
  }

  document.addEventListener("visibilitychange", run);
  run();
  return run;
}
