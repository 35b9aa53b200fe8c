// Updates the view of an author's AMEN memory when the author or the draft changes.
import { coalesceCalls, fetchOrThrow } from "./requests.js";

const form = document.querySelector("#inspector");
const view = document.querySelector("#author-memory");

const updateView = coalesceCalls(async () => {
  try {
    const response = await fetchOrThrow("/models/author", { method: "POST", body: new FormData(form) });
    view.innerHTML = await response.text(); // The server's template has escaped every value.
  } catch (error) {
    view.textContent = error.message;
  }
});

form.addEventListener("input", updateView);
form.addEventListener("submit", (event) => event.preventDefault());
