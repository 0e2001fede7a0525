// Lines over time, and bars.

const CHART = { width: 560, height: 210, left: 70, right: 14, top: 10, bottom: 24 };
const TIME_STEPS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

// A null in `values` is a gap in the line.
function linePath(seconds, values, x, y) {
  const step = (at, i) => {
    if (values[i] == null) return '';
    const point = `${x(at).toFixed(1)},${y(values[i]).toFixed(1)}`;
    return values[i - 1] == null ? `M${point}h0` : `L${point}`;
  };
  return seconds.map(step).join('');
}

// Round multiples of a binary unit that enclose `low` to `high`, far enough apart to read differently.
function byteTicks(low, high) {
  const span = Math.max(high - low, Math.abs(high) / 25, 4);
  const step = 2 ** Math.ceil(Math.log2(span / 5));
  const first = Math.floor(low / step);
  const steps = Math.max(Math.ceil(high / step) - first, 1);
  return Array.from({ length: steps + 1 }, (_, i) => (first + i) * step);
}

function timeTicks(span) {
  const step = TIME_STEPS.find((each) => span / each <= 6) ?? Math.ceil(span / 6 / 86400) * 86400;
  return Array.from({ length: Math.floor(span / step) + 1 }, (_, i) => i * step);
}

const moment = (seconds) =>
  new Date(data.start + seconds * 1000).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'long' });

// `lines` are { name, values, colour }. Returns null if there is nothing to draw.
function lineChart(title, seconds, lines, fromZero) {
  const known = lines.flatMap((line) => line.values).filter((value) => value != null);
  const span = seconds.at(-1);
  if (seconds.length < 2 || known.length === 0 || !(span > 0)) return null;
  const lowest = known.reduce((a, b) => Math.min(a, b), fromZero ? 0 : Infinity);
  const ticks = byteTicks(lowest, known.reduce((a, b) => Math.max(a, b), fromZero ? 0 : -Infinity));
  const [right, floor] = [CHART.width - CHART.right, CHART.height - CHART.bottom];
  const x = (at) => CHART.left + (at / span) * (right - CHART.left);
  const y = (value) => floor - ((value - ticks[0]) / (ticks.at(-1) - ticks[0] || 1)) * (floor - CHART.top);
  const cursor = svg('line', { class: 'cursor', y1: CHART.top, y2: floor, x1: -9, x2: -9 });
  const moveCursor = (to) => fill(cursor, { x1: to, x2: to }, []);
  const onpointermove = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const away = (i) => Math.abs(x(seconds[i]) - ((event.clientX - box.left) / box.width) * CHART.width);
    const i = seconds.reduce((best, _, each) => (away(each) < away(best) ? each : best), 0);
    moveCursor(x(seconds[i]));
    const figure = ({ name, values }) => values[i] != null && `${bytes(values[i])}  ${name}`;
    showTip(event, [moment(seconds[i]), ...lines.map(figure)]);
  };
  const onpointerleave = () => {
    moveCursor(-9);
    hideTip();
  };
  const box = `0 0 ${CHART.width} ${CHART.height}`;
  const plot = svg('svg', { class: 'chart', viewBox: box, role: 'img', 'aria-label': title, onpointermove, onpointerleave },
    ticks.map((tick) => svg('line', { class: 'grid', x1: CHART.left, x2: right, y1: y(tick), y2: y(tick) })),
    ticks.map((tick) => svg('text', { x: CHART.left - 8, y: y(tick) + 4, 'text-anchor': 'end' }, bytes(tick))),
    timeTicks(span).map((tick) =>
      svg('text', { x: Math.min(x(tick), right - 8), y: floor + 18, 'text-anchor': 'middle' }, duration(tick))),
    lines.map(({ values, colour }) => svg('path', { d: linePath(seconds, values, x, y), stroke: colour })).reverse(),
    cursor);
  const key = lines.map(({ name, colour }) =>
    html('span', { title: name }, html('i', { style: `background:${colour}` }), name));
  return html('section', {}, html('h3', {}, title), plot, html('div', { class: 'key' }, key));
}

// `series` is the net growth of something that now has `size` bytes.
function sparkline(seconds, series, size, tone) {
  const known = series?.filter((value) => value != null) ?? [];
  if (known.length < 2 || !(seconds?.at(-1) > 0)) return null;
  const [low, highest] = [-most(known, (value) => -value), most(known, (value) => value)];
  // Ripples on a large, level site must not look like a climb.
  const high = tone === 'alarm' ? highest : Math.max(highest, size);
  const x = (at) => 2 + (at / seconds.at(-1)) * 86;
  const y = (value) => 20 - ((value - low) / (high - low || 1)) * 18;
  const line = svg('path', { d: linePath(seconds, series, x, y) });
  return svg('svg', { class: `spark ${tone ?? 'plain'}`, viewBox: '0 0 90 22' }, line);
}

const siteSparkline = (view, site) => sparkline(view.timeline?.seconds, site.series, site.weights[0], site.facts[0][2]);

// `bars` are { label, value, figure }. Returns null if there are none.
function barChart(title, bars) {
  if (bars.length === 0) return null;
  const widest = most(bars, (bar) => bar.value) || 1;
  const cells = bars.flatMap(({ label, value, figure }) => [
    html('span', { class: 'quiet' }, label),
    html('span', {}, value > 0 && html('i', { style: `width:${(100 * value) / widest}%` })),
    html('span', {}, figure),
  ]);
  return html('section', {}, html('h3', {}, title), html('div', { class: 'bars' }, cells));
}
