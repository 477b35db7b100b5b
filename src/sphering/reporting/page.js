// Name the row nearest to the pointer. Places are in steps from the chart's lower left corner.
const REACH = 24; // Pixels: about a fingertip.

for (const chart of document.querySelectorAll("[data-steps]")) {
  const targets = JSON.parse(chart.querySelector("script").textContent);
  const steps = Number(chart.dataset.steps);
  const ring = chart.querySelector(".ring");
  const tip = chart.querySelector(".tip");

  const point = (event) => {
    const box = chart.getBoundingClientRect();
    let nearest = null;
    let least = REACH;
    for (const [across, up, name] of targets) {
      const x = (across / steps) * box.width;
      const y = (1 - up / steps) * box.height;
      const distance = Math.hypot(box.left + x - event.clientX, box.top + y - event.clientY);
      if (distance < least) [least, nearest] = [distance, { x, y, name }];
    }
    ring.hidden = tip.hidden = nearest === null;
    if (nearest === null) return;
    tip.textContent = nearest.name;
    ring.style.left = `${nearest.x}px`;
    ring.style.top = `${nearest.y}px`;
    const left = Math.min(nearest.x - tip.offsetWidth / 2, box.width - tip.offsetWidth);
    tip.style.left = `${Math.max(0, left)}px`;
    tip.style.top = `${nearest.y - tip.offsetHeight - 12}px`;
  };

  chart.addEventListener("pointermove", point);
  chart.addEventListener("pointerdown", point);
  chart.addEventListener("pointerleave", (event) => {
    // A finger leaves as soon as it lifts, which is when the name can first be read.
    if (event.pointerType === "mouse") ring.hidden = tip.hidden = true;
  });
}
