// Connects the author, date and model fields to <tagcast-suggestions>, and copies the draft.
const form = document.querySelector("#settings");
const widget = document.querySelector("tagcast-suggestions");
const draft = document.querySelector("#draft");
const copyButton = document.querySelector("#copy");
const { user, date, model } = form.elements;
const storageKey = `tagcast-author:${form.dataset.workspace}`;

/** Return the selected `user`, `model` and `at` (the end of the selected day in UTC). */
export function getSettings() {
  const at = date.value && date.validity.valid ? `${date.value}T23:59:59Z` : "";
  return { user: user.value.trim(), model: model.value, at };
}

function applySettings() {
  for (const [name, value] of Object.entries(getSettings())) {
    if (!value) widget.removeAttribute(name);
    else if (widget.getAttribute(name) !== value) widget.setAttribute(name, value);
  }
}

user.value = localStorage.getItem(storageKey) ?? user.value;
user.addEventListener("input", () => localStorage.setItem(storageKey, user.value));
form.addEventListener("input", applySettings);
form.addEventListener("submit", (event) => event.preventDefault());
applySettings();

widget.addEventListener("tagcast-suggestions", ({ detail }) => {
  const isUnknown = user.value.trim() && !detail.author_known;
  document.querySelector("#author-status").textContent = isUnknown
    ? "No hashtag of this author is known, so the suggestions are not personal."
    : "";
});

copyButton.addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(draft.value.trimEnd());
    copyButton.textContent = "Copied";
    setTimeout(() => (copyButton.textContent = "Copy post"), 2000);
  } catch {
    draft.select(); // The Clipboard API needs HTTPS or localhost; the user copies the selection.
  }
});
