// Draws a conversation. Every text of a run goes into a text node, and never into markup.
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

export function drawItem(item, words) {
  const nodes = item.runs.flatMap((run, place) => [
    place > 0 && element("hr"),
    run.instructions && fold(words.instructions, run.instructions),
    ...run.turns.map(turn => "user" in turn ? drawUser(turn, words) : drawStep(turn, words)),
  ]);
  if (!item.runs.length) nodes.push(element("p", "soft", words.unreadable));
  if (item.replies) {
    const replies = item.replies.map((step, place) =>
      element("div", "agent", element("h2", "", "AB"[place]), ...stepParts(step, words, true)));
    nodes.push(element("div", "replies", ...replies));
  }
  return nodes.filter(Boolean);
}

function fold(summary, ...texts) {
  const parts = texts.filter(Boolean).map(text => element("pre", "", text));
  return element("details", "", element("summary", "", summary), ...parts);
}

function drawUser(turn, words) {
  const passages = turn.context && fold(words.context, turn.context);
  return element("div", "user", passages, element("p", "text", turn.user));
}

function drawStep(step, words) {
  const node = element("div", step.calls.length ? "agent folded" : "agent", ...stepParts(step, words));
  if (step.reply) node.dataset.reply = step.reply;
  if (step.correction) {
    const label = element("p", "mark good", words.corrected);
    node.append(element("div", "correction", label, ...stepParts(step.correction, words, true)));
  } else if (step.mark) {
    node.append(element("p", `mark ${step.mark}`, words[step.mark]));
  }
  return node;
}

function stepParts(step, words, open = false) {
  const calls = step.calls.map(call => {
    const node = fold(`${call.tool} ${call.arguments}`, call.result);
    node.open = open;
    node.firstChild.classList.toggle("failed", call.failed);
    return node;
  });
  const malformed = step.malformed !== null && [
    element("p", "failed", words.malformed), element("pre", "", step.malformed)];
  return [
    step.thought && fold(words.thought, step.thought),
    ...calls,
    ...(malformed || []),
    step.answer !== null && drawAnswer(step.answer),
  ];
}

// Many agents reply with a JSON object. If all its values are texts, they read better as a list.
function drawAnswer(text) {
  let fields = [];
  try {
    if (text.startsWith("{")) fields = Object.entries(JSON.parse(text));
  } catch { /* It is plain text. */ }
  if (!fields.length || fields.some(([, value]) => typeof value !== "string")) {
    return element("p", "text", text);
  }
  return element("dl", "", ...fields.flatMap(
    ([name, value]) => [element("dt", "", name), element("dd", "text", value)]));
}
