// Runs before the first paint, so that the page never flashes in the other theme.
document.documentElement.style.colorScheme = localStorage.getItem("tagcast-theme") ?? "";
