// Builds the page from nodes. A string is always text, and never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes))
    if (value !== null) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child));
  return node;
}

// `selector` is a tag and its classes, as "p.quiet". Children that are empty or false are left out.
export function html(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || null }, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function having(attributes, node) {
  return fill(node, attributes, []);
}

function patch(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown.cloneNode().isEqualNode(wanted.cloneNode())) patchChildren(shown, wanted);
  else shown.replaceWith(wanted);
}

function patchChildren(shown, wanted) {
  const before = [...shown.childNodes];
  const after = [...wanted.childNodes];
  after.forEach((node, i) => (before[i] ? patch(before[i], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

// Changes only what differs, so that selections, focus and scrolling outlast a refresh.
export function show(id, ...children) {
  patchChildren(document.getElementById(id), html("div", ...children));
}

export function card(title, aside, ...children) {
  const heading = html("div.heading", html("h2", title), html("span.quiet", aside));
  return html("section.card", heading, ...children);
}

// `tone` is good, warn, bad or plain.
export function pill(tone, text) {
  return html(`span.pill.${tone}`, text);
}

// `rows` are lists of cells. Those from `firstNumber` on are set to the right.
export function table(headings, rows, firstNumber) {
  const row = (tag, cells) =>
    html("tr", cells.map((cell, i) => html(i < firstNumber ? tag : `${tag}.number`, cell)));
  const body = html("tbody", rows.map((cells) => row("td", cells)));
  return html("div.scrolls", html("table", html("thead", row("th", headings)), body));
}

// `pairs` are [label, value]; any that is false is left out.
export function figures(pairs) {
  const figure = ([label, value]) => html("div", html("dt", label), html("dd", value));
  return html("dl.figures", pairs.filter((pair) => pair).map(figure));
}
