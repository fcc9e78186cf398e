// Draws the figure of a frame's document. It runs inline, after plotly.js, and with no network.

const CONFIG = {
  responsive: true,
  displaylogo: false,
  // The frame may neither download nor post.
  modeBarButtonsToRemove: ["toImage"],
  showSendToCloud: false,
};

function note(text) {
  document.getElementById("note").textContent = text;
}

async function draw() {
  // Only the page around a frame can keep it from navigating.
  if (window.top === window) throw new Error("It is shown only on its execution's page.");
  const { data, layout, frames } = JSON.parse(document.getElementById("figure").textContent);
  await Plotly.newPlot("chart", { data, layout, frames, config: CONFIG });
}

// A label can hold a link. Following it would be refused, and leave an error page in the figure's place.
addEventListener("click", (event) => event.target.closest("a[*|href]") && event.preventDefault(), true);
addEventListener("securitypolicyviolation", () =>
  note("Part of this figure, such as a map or a picture, is on the web. The console does not fetch it."),
);
draw().catch((error) => document.getElementById("note").append(` The figure cannot be shown. ${error.message}`));
