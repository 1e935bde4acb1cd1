// The gallery, and navigation between it and the viewer. The URL's fragment holds the entry's number.

const CARDS_PER_PAGE = 100;
const CARD_FIGURES = ["quality", "confidence", "points", "synthetic", "faces", "objects"];

const entries = manifest.entries;
let matchingEntries = entries;
entries.forEach((entry, index) => (entry.number = index + 1));

function createCard(entry) {
  const card = document.createElement("a");
  card.className = entry.error ? "card failed" : "card";
  card.appendChild(document.createElement("strong")).textContent = entry.name;
  if (entry.error) {
    card.appendChild(document.createElement("p")).textContent = entry.error;
    return card;
  }
  card.href = `#${entry.number}`;
  card.prepend(Object.assign(new Image(), { src: entry.thumbnail, alt: "", loading: "lazy" }));
  const figures = Object.entries(entry.figures).filter(([label]) => CARD_FIGURES.includes(label));
  fillFigures(card.appendChild(document.createElement("dl")), figures);
  return card;
}

// Cards are added as the end of the gallery comes into view, so its size does not delay opening.
const endObserver = new IntersectionObserver((changes) => changes.at(-1).isIntersecting && appendCards(), {
  rootMargin: "800px",
});

function appendCards() {
  const cards = getElement("cards");
  const start = cards.childElementCount;
  cards.append(...matchingEntries.slice(start, start + CARDS_PER_PAGE).map(createCard));
  endObserver.disconnect();
  if (cards.childElementCount < matchingEntries.length) endObserver.observe(getElement("gallery-end"));
}

function filterGallery() {
  const query = getElement("search").value.toLowerCase();
  matchingEntries = entries.filter((entry) => entry.name.toLowerCase().includes(query));
  getElement("gallery-title").textContent = `${matchingEntries.length.toLocaleString("en")} files, worst first`;
  getElement("cards").replaceChildren();
  appendCards();
}

function showCurrentLocation() {
  const entry = entries.length === 1 ? entries[0] : entries[location.hash.slice(1) - 1];
  const isViewer = Boolean(entry?.geometry);
  getElement("gallery").hidden = isViewer;
  getElement("viewer").hidden = !isViewer;
  if (isViewer) showEntry(entry);
  else if (currentEntry) getElement("cards").querySelector(`[href="#${currentEntry.number}"]`)?.focus();
}

function showNeighbour(step) {
  const neighbour = matchingEntries[matchingEntries.indexOf(currentEntry) + step];
  if (neighbour?.geometry) location.hash = neighbour.number;
}

getElement("navigation").hidden = entries.length === 1;
getElement("search").addEventListener("input", filterGallery);
getElement("back").addEventListener("click", () => (location.hash = ""));
getElement("previous").addEventListener("click", () => showNeighbour(-1));
getElement("next").addEventListener("click", () => showNeighbour(1));
addEventListener("hashchange", showCurrentLocation);
filterGallery();
showCurrentLocation();
