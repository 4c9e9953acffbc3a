// A browser opens at most six connections to one address, so the tabs share one stream: that of the oldest.

const SILENCE_MS = 6000;
const TAKE_OVER_MS = 2500;
const RECONNECT_MS = 1000;

// EventSource neither notices a frozen daemon nor tries again after a refusal, so this does both.
function watch(onStatus, onLoss) {
  const tabs = new BroadcastChannel("status");
  const born = Date.now() + Math.random();
  let source = null;
  let timer = null;

  function next(step, milliseconds) {
    clearTimeout(timer);
    timer = setTimeout(step, milliseconds);
  }

  function connect() {
    source = new EventSource("events");
    next(lose, SILENCE_MS);
    source.addEventListener("error", lose);
    source.addEventListener("status", (event) => {
      const status = JSON.parse(event.data);
      next(lose, SILENCE_MS);
      tabs.postMessage({ born, status });
      onStatus(status);
    });
  }

  function lose() {
    const turnedAway = source.readyState === EventSource.CLOSED;
    source.close();
    source = null;
    next(connect, RECONNECT_MS);
    onLoss(turnedAway);
  }

  tabs.addEventListener("message", ({ data }) => {
    if (source && data.born > born) return;
    source?.close();
    source = null;
    next(connect, TAKE_OVER_MS);
    onStatus(data.status);
  });
  connect();
}
