// Uploads a sheet of drafts, and downloads the tagged sheet.
import { getSettings } from "./editor.js";
import { fetchOrThrow, showStatus } from "./requests.js";

const form = document.querySelector("#sheet");
const status = document.querySelector("#sheet-status");

form.addEventListener("submit", (event) => event.preventDefault());
form.elements.sheet.addEventListener("change", async ({ target: input }) => {
  const [file] = input.files;
  if (!file) return;
  const body = new FormData(form);
  for (const [name, value] of Object.entries(getSettings())) body.set(name, value);
  input.value = "";
  if (file.size > form.dataset.maxBytes) {
    return showStatus(status, `${file.name} exceeds the limit of ${form.dataset.maxBytes / 2 ** 20} MB.`, "error");
  }
  showStatus(status, `Tagging ${file.name}…`, "info");
  try {
    const response = await fetchOrThrow("/try/sheet", { method: "POST", body });
    const download = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    showStatus(status, `Saved as ${download}.\n${decodeURIComponent(response.headers.get("X-Notes"))}`, "success");
  } catch (error) {
    showStatus(status, error.message, "error");
  }
});
