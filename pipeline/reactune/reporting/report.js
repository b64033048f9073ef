const controls = Object.fromEntries(
  ["search", "only", "left", "right"].map((id) => [id, document.getElementById(id)]),
);
const tasks = [...document.querySelectorAll("#runs details")];
const more = document.getElementById("more");
const PAGE = 20;
let limit = PAGE;

function update() {
  const words = controls.search.value.toLowerCase().split(/\s+/).filter(Boolean);
  let matches = 0;
  for (const task of tasks) {
    const [left, right] = [controls.left.value, controls.right.value].map((arm) =>
      task.querySelector(`.side[data-arm="${arm}"]`),
    );
    for (const part of task.querySelectorAll("[data-arm]")) {
      part.hidden = ![controls.left.value, controls.right.value].includes(part.dataset.arm);
      part.style.order = part.dataset.arm === controls.left.value ? 0 : 1;
    }
    const shown = [task.querySelector(".question"), left, right];
    const text = shown.map((part) => part?.textContent).join(" ").toLowerCase();
    const wanted = {
      all: true,
      wrong: right?.dataset.outcome !== "success",
      differ: left?.dataset.outcome !== right?.dataset.outcome,
      escalated: Boolean(right?.querySelector(".escalated")),
    }[controls.only.value];
    const fits = wanted && words.every((word) => text.includes(word));
    matches += fits;
    task.hidden = !fits || matches > limit;
  }
  document.getElementById("count").textContent = `${matches} of ${tasks.length} tasks match.`;
  more.hidden = matches <= limit;
}

for (const control of Object.values(controls)) {
  control.addEventListener("input", () => {
    limit = PAGE;
    update();
  });
}
more.addEventListener("click", () => {
  limit += 5 * PAGE;
  update();
});
update();
