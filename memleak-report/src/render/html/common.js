// The data, and what every part of the page needs to show it.

const data = JSON.parse(document.getElementById('data').textContent);
const $ = (id) => document.getElementById(id);
const text = (index) => data.texts[index];
const frameName = (frame) => text(data.frames[frame][0]);
const framePlace = (frame) => text(data.frames[frame][1]);
const isGrowing = (site) => site.facts[0][2] === 'alarm';
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item)), 0);

// Strings become text nodes, never markup. Attributes named on... are listeners.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
const refill = (element, children) => {
  element.replaceChildren();
  fill(element, {}, [children]);
};

const count = (number) => Math.round(number).toLocaleString('en-US');
const signed = (number, format) => (number >= 0.5 ? '+' : '') + format(number);
const percent = (share) => `${(share * 100).toFixed(share < 0.0995 ? 2 : 1)}%`;

function bytes(number) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  let unit = 0;
  for (; Math.abs(number) >= 1023.5 && unit < units.length - 1; unit++) number /= 1024;
  const shown = unit > 0 && Math.abs(number) < 99.95 ? number.toFixed(1) : Math.round(number) + 0;
  return `${shown} ${units[unit]}`;
}

function rate(perSecond) {
  const slow = perSecond !== 0 && Math.abs(perSecond) < 10;
  return slow ? `${signed(perSecond * 3600, bytes)}/h` : `${signed(perSecond, bytes)}/s`;
}

function duration(seconds) {
  const units = [[172800, 86400, 'days'], [7200, 3600, 'h'], [120, 60, 'min']];
  const [, length, unit] = units.find(([from]) => seconds >= from) ?? [0, 1, 's'];
  return `${Number((seconds / length).toFixed(1))} ${unit}`;
}

// How the page measures sites under the weight at `index` of its menu.
function measure(index) {
  const counts = index >= 2;
  const live = index % 2 === 0;
  return {
    live,
    format: counts ? count : bytes,
    of: (site) => site.weights[index],
    bytes: (site) => site.weights[index % 2],
    count: (site) => site.weights[2 + (index % 2)],
    change: (site) => (live ? site.change[Number(counts)] ?? 0 : 0),
  };
}

const factList = (facts) =>
  facts.flatMap(([label, words, tone]) => [html('dt', { class: tone }, text(label)), html('dd', {}, text(words))]);

const badge = (site) => html('span', { class: `badge ${site.facts[0][2]}` }, text(site.facts[0][0]));

function showTip(event, lines) {
  const tip = $('tip');
  refill(tip, lines.filter(Boolean).map((line) => html('div', {}, line)));
  tip.hidden = false;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const below = event.clientY + 18;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, room))}px`;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : below - tip.offsetHeight - 30}px`;
}

function hideTip() {
  $('tip').hidden = true;
}
