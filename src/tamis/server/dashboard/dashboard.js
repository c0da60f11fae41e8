// htmx fetches and morphs the parts. This keeps it out of a reader's way, and says when they are old.
const [live, stale, notice] = ["live", "stale", "notice"].map((id) => document.getElementById(id));
const on = (name, listener) => document.addEventListener(name, listener);
const isPart = (ctx) => ctx.sourceElement.hasAttribute("hx-get");
const PATIENCE = 6000;
let updated = Date.now();
let cause = "";
let isPressed = false;

on("pointerdown", () => (isPressed = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) on(name, () => (isPressed = false));
on("visibilitychange", () => htmx.trigger(live, "refresh"));

on("htmx:config:request", (event) => {
  const { ctx } = event.detail;
  ctx.request.headers["x-tamis-proof"] = document.body.dataset.proof;
  if (document.hidden && isPart(ctx)) event.preventDefault();
});

on("htmx:before:swap", (event) => {
  const { ctx } = event.detail;
  const { status, headers } = ctx.response;
  const selection = getSelection();
  const isRead = !selection.isCollapsed && selection.containsNode(ctx.target, true);
  if (status === 401) location.reload();
  if (status >= 300 || isPressed || isRead || !isPart(ctx)) event.preventDefault();
  const isOurs = headers.get("content-type") === "application/json";
  const refusal = status < 300 ? "" : isOurs ? JSON.parse(ctx.text).detail : `status ${status}`;
  if (!isPart(ctx)) {
    notice.textContent = refusal ? `Not done: ${refusal}.` : ctx.sourceElement.dataset.done;
    htmx.trigger(live, "refresh");
  } else if (ctx.target === live) {
    cause = refusal || (event.defaultPrevented ? "updates wait while text is selected" : "");
    if (!cause) updated = Date.now();
  } else {
    ctx.target.classList.toggle("old", event.defaultPrevented);
  }
});

on("htmx:error", ({ detail: { ctx } }) => {
  if (!ctx) return;
  if (ctx.target === live) cause = "";
  else if (isPart(ctx)) ctx.target.classList.add("old");
  else notice.textContent = "The server did not answer, so it may or may not have been done.";
});

setInterval(() => {
  const isStale = Date.now() - updated > PATIENCE;
  const time = new Date(updated).toLocaleTimeString();
  const text = `This page is stale. It shows ${time}: ${cause || "the server does not answer"}.`;
  document.body.classList.toggle("stale", isStale);
  if (stale.textContent !== (isStale ? text : "")) stale.textContent = isStale ? text : "";
}, 500);
