// Behavior that all pages share: the theme switch, dialogs, submit buttons and periodic refresh.
import { drawCharts } from "./charts.js";
import { attachAuthorCompletion } from "./requests.js";

const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");
darkModeQuery.addEventListener("change", drawCharts);

document.querySelector("#theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const systemTheme = darkModeQuery.matches ? "dark" : "light";
  const selectedTheme = (style.colorScheme || systemTheme) === "dark" ? "light" : "dark";
  style.colorScheme = selectedTheme === systemTheme ? "" : selectedTheme;
  localStorage.setItem("tagcast-theme", style.colorScheme);
  drawCharts();
});

document.addEventListener("click", ({ target }) => {
  if (target.dataset.openDialog) document.getElementById(target.dataset.openDialog).showModal();
  if ("closeDialog" in target.dataset) target.closest("dialog").close();
});

// Prevent a double submission. A disabled button's value is not sent, hence the timeout.
document.addEventListener("submit", ({ submitter, defaultPrevented }) => {
  if (submitter && !defaultPrevented) setTimeout(() => (submitter.disabled = true));
});
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

/**
 * Replace `element` with the element of the same id at `data-refresh-url`, after
 * `data-refresh-seconds`. Repeats while the replacement has that attribute, and navigates to the
 * replacement's `data-redirect-url` if it has one.
 */
function scheduleRefresh(element) {
  setTimeout(async () => {
    if (document.hidden || element.querySelector(":focus-visible, dialog[open]")) return scheduleRefresh(element);
    const html = await fetch(element.dataset.refreshUrl).then((response) => response.text(), () => "");
    const replacement = new DOMParser().parseFromString(html, "text/html").getElementById(element.id);
    element.classList.toggle("stale", !replacement);
    if (!replacement) return scheduleRefresh(element);
    if (replacement.dataset.redirectUrl) return location.assign(replacement.dataset.redirectUrl);
    element.querySelectorAll(".chart").forEach((chart) => window.Plotly?.purge(chart));
    element.replaceWith(replacement);
    if (replacement.querySelector(".chart")) drawCharts();
    if (replacement.dataset.refreshSeconds) scheduleRefresh(replacement);
  }, 1000 * element.dataset.refreshSeconds);
}

document.querySelectorAll("[data-refresh-seconds]").forEach(scheduleRefresh);
document.querySelectorAll("input[list=authors]").forEach(attachAuthorCompletion);
drawCharts();
