// Draws the chart specifications of dashboard/charts.py with Plotly.
const DAY_MS = 86_400_000;
const MAX_LABEL_LENGTH = 36;
const MAX_POINTS_WITH_MARKERS = 16;
let plotlyPromise;

/** Draw every `.chart` element. Plotly is loaded on first use. */
export async function drawCharts() {
  if (!document.querySelector(".chart")) return;
  await (plotlyPromise ??= new Promise((onload) => {
    const script = document.createElement("script");
    document.head.append(Object.assign(script, { src: "/plotly/plotly.min.js", onload }));
  }));
  document.querySelectorAll(".chart").forEach(drawChart);
}

// Plotly interprets some HTML in labels, and a source's name is user input.
function formatLabel(label) {
  const characters = [...label];
  const text = characters.length > MAX_LABEL_LENGTH ? `${characters.slice(0, MAX_LABEL_LENGTH - 1).join("")}…` : label;
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** Return the CSS custom property `--name` as an rgb() color in the current theme. */
function resolveColor(name) {
  const element = document.body.appendChild(document.createElement("i"));
  element.style.color = `var(--${name})`;
  const { color } = getComputedStyle(element);
  element.remove();
  return color;
}

function createTraces(kind, { name, x, y, interval, isDashed, colorIndex }) {
  const color = resolveColor(`series-${colorIndex}`);
  const common = { name: formatLabel(name), x, y };
  if (kind === "bars") return [{ ...common, type: "bar", width: 0.8 * DAY_MS, marker: { color } }];
  // A point without a neighbor is part of no line segment, so only a marker makes it visible.
  const isIsolated = y.map((_, index) => (y[index - 1] ?? y[index + 1] ?? null) === null);
  const isSparse = y.filter((value) => value !== null).length <= MAX_POINTS_WITH_MARKERS;
  const size = isSparse ? 6 : isIsolated.map((isolated) => (isolated ? 6 : 0));
  const trace = {
    ...common,
    mode: "lines+markers",
    marker: { color, size, opacity: 1, line: { width: 0 } },
    line: { color, width: isDashed ? 1.5 : 2.25, dash: isDashed ? "dot" : "solid" },
  };
  if (!interval) return [trace];
  const [low, high] = interval;
  const getErrors = (bounds) => y.map((value, index) => (isIsolated[index] && value !== null ? Math.abs(bounds[index] - value) : null));
  trace.error_y = { array: getErrors(high), arrayminus: getErrors(low), color, thickness: 1, width: 3 };
  const bound = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false, connectgaps: true };
  const fillcolor = color.replace("rgb", "rgba").replace(")", ", 0.14)");
  return [{ ...bound, y: low }, { ...bound, y: high, fill: "tonexty", fillcolor }, trace];
}

function drawChart(element) {
  const { kind, series, markers, isPercentage } = JSON.parse(element.dataset.chart);
  const [textColor, gridColor] = [resolveColor("text-muted"), resolveColor("border")];
  const axis = { fixedrange: true, automargin: true, zeroline: false, gridcolor: gridColor, linecolor: gridColor };
  const times = [...series, ...markers].flatMap(({ x }) => x).sort();
  const [start, end] = [times[0], times.at(-1)].map((time) => Date.parse(time));
  const padding = Math.max(0.02 * (end - start), 0.6 * DAY_MS);
  const markerGaps = markers.slice(1).map(({ x }, index) => Date.parse(x) - Date.parse(markers[index].x));
  const useLongLabels = markerGaps.every((gap) => (element.clientWidth * gap) / (end - start) > 120);
  const layout = {
    font: { family: getComputedStyle(element).fontFamily, size: 12, color: textColor },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 8, r: 8, t: markers.length ? 22 : 8, b: 8 },
    barmode: "stack",
    dragmode: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: resolveColor("surface"), bordercolor: gridColor, font: { color: resolveColor("text") }, namelength: -1 },
    showlegend: true,
    legend: { orientation: "h", traceorder: "normal", x: 0, y: 0, yref: "container", yanchor: "bottom" },
    xaxis: {
      ...axis,
      type: "date",
      range: [start - padding, end + padding].map((time) => new Date(time).toISOString().slice(0, 19)),
      showgrid: false,
      hoverformat: "%-d %b %Y",
      tickformat: end - start > 200 * DAY_MS ? "%b %Y" : "%-d %b",
      ...(end - start < 6 * DAY_MS && { dtick: DAY_MS }),
      spikecolor: textColor,
      spikethickness: -2,
    },
    yaxis: {
      ...axis,
      rangemode: "tozero",
      nticks: 6,
      ticksuffix: " ",
      tickformat: isPercentage ? ".1~%" : ",~r",
      hoverformat: isPercentage ? ".1%" : ",.3~f",
    },
    shapes: markers.map(({ x }) => (
      { type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", line: { color: textColor, width: 1, dash: "dash" } }
    )),
    annotations: markers.map(({ x, label }, index) => ({
      x,
      y: 1,
      yref: "paper",
      xanchor: Date.parse(x) === end && index ? "right" : "center",
      yanchor: "bottom",
      text: `${useLongLabels ? "Release " : ""}${label}`,
      showarrow: false,
    })),
  };
  const traces = series.flatMap((item) => createTraces(kind, item));
  Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true, showTips: false });
}
