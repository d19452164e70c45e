// The filters are also stored in the URL's fragment, so that a filtered list can be linked to.
const form = document.getElementById("filters");

function applyFilters() {
  const { words, ...choices } = Object.fromEntries(new FormData(form));
  let shownCount = 0;
  for (const row of document.querySelectorAll("tr[data-lang]")) {
    const matchesChoice = ([name, choice]) => !choice || row.dataset[name].split("|").includes(choice);
    const matchesWords = row.cells[0].textContent.toLowerCase().includes(words.trim().toLowerCase());
    row.hidden = !(matchesWords && Object.entries(choices).every(matchesChoice));
    shownCount += row.hidden ? 0 : 1;
  }
  for (const section of document.querySelectorAll("section")) {
    section.hidden = !section.querySelector("tr[data-lang]:not([hidden])");
  }
  document.getElementById("shown").textContent = `${shownCount} shown`;
}

function readFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const field of form.querySelectorAll("[name]")) field.value = parameters.get(field.name) ?? "";
  // A choice that the list lacks leaves a menu blank.
  for (const menu of form.querySelectorAll("select")) menu.value ||= "";
  applyFilters();
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", () => {
  const chosen = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  applyFilters();
});
addEventListener("hashchange", readFragment);
readFragment();
