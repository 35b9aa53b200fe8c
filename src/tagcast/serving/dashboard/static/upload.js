// Uploads a file of posts with a progress bar, then opens its preview.
import { showStatus } from "./requests.js";

const input = document.querySelector("#upload");
const progress = document.querySelector("#upload-progress");
const status = document.querySelector("#upload-status");

function showError(message) {
  progress.hidden = true;
  input.disabled = false;
  showStatus(status, message, "error");
}

function uploadFile(file) {
  // fetch() reports no upload progress.
  const request = new XMLHttpRequest();
  request.open("PUT", `/import/uploads?${new URLSearchParams({ name: file.name })}`);
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => total && (progress.value = loaded / total);
  request.onerror = () => showError(`${file.name} was not uploaded: the connection failed, or it is a folder. Compress a folder as ZIP first.`);
  request.onload = () => {
    if (request.status !== 201) {
      const fallback = request.status === 413 ? "a proxy limits the size of uploads" : `status ${request.status}`;
      return showError(`${file.name} was not uploaded: ${request.response?.detail ?? fallback}.`);
    }
    progress.removeAttribute("value");
    showStatus(status, `Reading ${file.name}…`, "info");
    location.assign(request.response.url);
  };
  Object.assign(progress, { hidden: false, value: 0 });
  input.disabled = true;
  showStatus(status, `Uploading ${file.name}…`, "info");
  request.send(file);
}

input?.addEventListener("change", () => {
  const [file] = input.files;
  input.value = "";
  if (file?.size > input.dataset.maxBytes) showError(`${file.name} exceeds the limit of ${input.dataset.maxBytes / 2 ** 30} GB.`);
  else if (file) uploadFile(file);
});
