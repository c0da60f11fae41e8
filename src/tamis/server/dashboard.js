// Each part with a data-from address is fetched again, for as long as the page is in view.
async function follow(part) {
  for (let shown; ; await new Promise((wake) => setTimeout(wake, part.dataset.every))) {
    if (document.hidden) continue;
    const answer = await fetch(part.dataset.from).catch(() => null);
    if (answer?.status === 401) return location.reload();
    part.classList.toggle("stale", !answer?.ok);
    const html = answer?.ok ? await answer.text().catch(() => shown) : shown;
    if (html === shown || !getSelection().isCollapsed) continue;
    const scrollers = () => [...part.querySelectorAll(".scroll")];
    const places = scrollers().map((box) => [box.scrollLeft, box.scrollTop]);
    part.innerHTML = shown = html;
    scrollers().forEach((box, at) => box.scrollTo(...(places[at] ?? [0, 0])));
  }
}
document.querySelectorAll("[data-from]").forEach(follow);
