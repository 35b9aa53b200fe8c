// Reloads the preview when an option changes.
const form = document.querySelector("#options");
const updateButton = document.querySelector("#update-preview");

// The form's default button starts the import, so Enter is redirected to the preview button.
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || event.target === updateButton) return;
  event.preventDefault();
  form.requestSubmit(updateButton);
});

// An import must use the options of the preview that is shown.
form.addEventListener("input", () => {
  document.querySelectorAll("button[form=options]").forEach((button) => (button.hidden = true));
  updateButton.classList.add("primary");
});
