// The page's address holds the slide and the view, so that every place has a link.

export const slideInAddress = () => new URLSearchParams(location.search).get("slide");

export function openSlide(slide, settings = {}) {
  location.assign(`?${new URLSearchParams({ slide })}#${new URLSearchParams(settings)}`);
}

const inAddress = () => new URLSearchParams(location.hash.slice(1));

export const recall = (name) => inAddress().get(name);

/** Put these settings into the address. A null takes one out. */
export function remember(changes) {
  const merged = Object.entries({ ...Object.fromEntries(inAddress()), ...changes });
  history.replaceState(null, "", `#${new URLSearchParams(merged.filter(([, value]) => value !== null))}`);
}

export function rememberSlide(slide) {
  history.replaceState(null, "", `?${new URLSearchParams({ slide })}${location.hash}`);
}

// Only a pasted link or the Back button changes the hash; `remember` raises no such event.
addEventListener("hashchange", () => location.reload());
