// Puts the page together, and keeps the flame graph and the table in step with the controls.

const WARM = ['#dc3d2e', '#ee8a1c', '#c2408f'];
const COOL = ['#2f9e62', '#3b82d6', '#17a5ad', '#8569d4', '#8b949e', '#9aa52c'];

const flame = new Flame($('flame'), { name: frameName, grows: isGrowing, details: siteDetails }, update);
const table = new Table($('sites'), $('more'));
let view;

function siteDetails(sites) {
  const growing = sites.filter(isGrowing);
  return [`sites: ${count(sites.length)}`, growing.length > 0 && `growing at ${rate(sum(growing, (site) => site.rate ?? 0))}`];
}

function showVerdict() {
  const verdict = view.facts.find(([label]) => text(label) === 'Verdict');
  const [headline, ...reasons] = verdict ? text(verdict[1]).split('; ') : ['undecided'];
  $('verdict').className = verdict?.[2] ?? 'caution';
  $('headline').textContent = headline;
  $('subline').textContent = reasons.join('; ');
  refill($('facts'), factList(view.facts.filter((fact) => fact !== verdict)));
  const card = (site) =>
    html('button', { class: 'suspect', onclick: () => reveal(site) },
      html('span', { class: 'name' }, siteName(site)),
      siteSparkline(view, site),
      html('span', { class: 'name quiet' }, framePlace(site.stack[site.own])),
      html('span', { class: 'evidence' }, text(site.facts[0][1])));
  // Where the target grows and no site is shown to, the undecided ones are the suspects.
  const undecided = (site) => verdict?.[2] === 'alarm' && site.facts[0][2] === 'caution';
  const suspects = view.sites.filter(view.sites.some(isGrowing) ? isGrowing : undecided);
  refill($('suspects'), suspects.slice(0, 3).map(card));
}

function showTimeline() {
  const { seconds = [], resident_bytes: resident = [], bytes: outstanding = [] } = view.timeline ?? {};
  const [warm, cool] = [[...WARM], [...COOL]];
  const leading = view.sites.filter((site) => site.series).slice(0, COOL.length);
  // Two sites in one function are told apart by the first caller that they do not share.
  const label = (site) => {
    const nameAt = (other, depth) => other.own + depth < other.stack.length && frameName(other.stack[other.own + depth]);
    const twins = leading.filter((other) => nameAt(other, 0) === nameAt(site, 0));
    const depth = site.stack.slice(site.own).findIndex((_, i) => twins.some((other) => nameAt(other, i) !== nameAt(site, i)));
    return text(site.label[0]) + (depth > 0 ? ` ← ${nameAt(site, depth)}` : '');
  };
  const lines = leading.map((site) =>
    ({ name: label(site), values: site.series, colour: (isGrowing(site) && warm.shift()) || cool.shift() }));
  refill($('over-time'), [
    lineChart('Resident memory', seconds, [{ name: 'resident', values: resident, colour: COOL[1] }], false) ??
      lineChart('Outstanding', seconds, [{ name: 'outstanding', values: outstanding, colour: COOL[1] }], true),
    lineChart('Net growth of the top sites', seconds, lines, true),
  ]);
}

function showDistributions() {
  const { requests = [], growing = [] } = view.sizes ?? {};
  refill($('distributions'), [
    barChart('Requests by size', requests.map(({ from, count: value }) =>
      ({ label: `from ${bytes(from)}`, value, figure: count(value) }))),
    barChart('Growing sizes', growing.slice(0, 12).map(({ size, blocks_per_minute: pace }) =>
      ({ label: `${count(size)} bytes`, value: size * pace, figure: `+${pace < 10 ? pace.toFixed(1) : count(pace)} a minute` }))),
    barChart('Outstanding by age', view.ages.map((age) =>
      ({ label: `under ${duration(age.under_seconds)}`, value: age.bytes, figure: bytes(age.bytes) }))),
  ]);
}

function reveal(site) {
  $('search').value = site.id;
  table.opened.add(site);
  flame.focus = flame.root;
  update();
  $('sites').scrollIntoView({ block: 'center' });
}

function update() {
  const { weight } = flame;
  const query = $('search').value.trim().toLowerCase();
  const found = query && data.texts.map((each) => each.toLowerCase().includes(query));
  const matching = query ? data.frames.map(([name, place]) => found[name] || found[place]) : null;
  const matches = (site) => !query || site.id === query || site.stack.some((frame) => matching[frame]);
  const sites = flame.focus.sites.filter(matches);
  const share = sum(sites, weight.of) / (sum(flame.root.sites, weight.of) || 1);
  $('matched').textContent = query ? `${weight.format(sum(sites, weight.of))} (${percent(share)}) matched` : '';
  $('site-count').textContent = `${count(sites.length)} of ${count(view.sites.length)}` +
    (flame.focus.parent ? `, under ${flame.focus.name}` : '');
  $('unzoom').hidden = !flame.focus.parent;
  flame.draw(matching);
  table.load(sites, view, weight, matching);
}

function reweigh() {
  $('growing-choice').hidden = !view.sites.some(isGrowing);
  const onlyGrowing = $('only-growing').checked && !$('growing-choice').hidden;
  flame.load(onlyGrowing ? view.sites.filter(isGrowing) : view.sites, measure($('weight').selectedIndex));
  $('flame-key').textContent =
    `Click a frame to zoom. ${flame.differential ? 'Red grew, blue shrank.' : 'A red line is under each growing site.'}`;
  update();
}

function showView(chosen) {
  view = chosen;
  const tab = (each) => html('button', { 'aria-pressed': each === view, onclick: () => showView(each) }, each.name);
  refill($('views'), data.views.length > 1 ? data.views.map(tab) : []);
  showVerdict();
  showTimeline();
  showDistributions();
  reweigh();
}

$('page').hidden = false;
$('target').textContent = data.target;
$('when').textContent = (data.kind === 'snapshot' ? '' : `${data.kind}, up to `) + moment((data.end - data.start) / 1000);
$('weight').value = data.weight;
$('weight').addEventListener('change', reweigh);
$('only-growing').addEventListener('change', reweigh);
$('search').addEventListener('input', update);
$('unzoom').addEventListener('click', () => {
  flame.focus = flame.root;
  update();
});
addEventListener('resize', () => flame.draw(table.matching));
for (const id of ['controls', 'stacks', 'site-list']) $(id).hidden = data.views.length === 0;
showView(data.views[0] ?? { facts: data.facts, ages: [], sites: [] });
if (data.census) new Census(data.census).draw();
