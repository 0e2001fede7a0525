// The table of sites, a page at a time. A row opens to show its stack.

const PAGE_ROWS = 25;

// The program's innermost function, and as many of its callers as fit.
const siteName = (site) => [
  html('b', {}, text(site.label[0])),
  html('span', { class: 'quiet' }, site.label.slice(1).map((caller) => ` ← ${text(caller)}`).join('')),
];

class Table {
  constructor(element, more) {
    Object.assign(this, { element, more, sortedBy: 0, opened: new Set() });
    more.addEventListener('click', () => {
      this.rows *= 2;
      this.draw();
    });
  }

  // `sites` come most suspect first, which is the order of the first column.
  load(sites, view, weight, matching) {
    Object.assign(this, { sites, matching, rows: PAGE_ROWS });
    const change = (site) => site.change[0] ?? 0;
    const about = view.exact ? '' : '~';
    this.columns = [
      { title: 'Verdict', cell: badge, order: () => 0 },
      { title: 'Rate', cell: (site) => site.rate && rate(site.rate), order: (site) => site.rate ?? 0, class: 'number' },
      { title: weight.live ? 'Outstanding' : 'Allocated', cell: (site) => about + bytes(weight.bytes(site)), order: weight.bytes, class: 'number' },
      { title: 'Count', cell: (site) => about + count(weight.count(site)), order: weight.count, class: 'number' },
      { title: 'Change', cell: (site) => change(site) && signed(change(site), bytes), order: change, class: 'number' },
      { title: 'Over time', cell: (site) => siteSparkline(view, site) },
      { title: 'Site', cell: siteName, class: 'name' },
    ];
    this.draw();
  }

  heading(column, index) {
    const onclick = () => {
      this.sortedBy = index;
      this.draw();
    };
    const attributes = { class: column.class ?? '', 'aria-sort': index === this.sortedBy ? 'descending' : 'none' };
    return html('th', attributes, column.order ? html('button', { onclick }, column.title) : column.title);
  }

  row(site) {
    const toggle = () => {
      if (this.opened.delete(site)) row.nextSibling.remove();
      else row.after(this.open(site));
    };
    const onkeydown = (event) => event.key === 'Enter' && toggle();
    const cells = this.columns.map((column) => html('td', { class: column.class ?? '' }, column.cell(site)));
    const row = html('tr', { class: 'site', tabindex: 0, onclick: toggle, onkeydown }, cells);
    return this.opened.has(site) ? [row, this.open(site)] : [row];
  }

  open(site) {
    this.opened.add(site);
    const frames = site.stack.map((frame) =>
      html('li', { class: this.matching?.[frame] ? 'match' : '' },
        html('b', {}, frameName(frame)), ' ', html('span', { class: 'quiet' }, framePlace(frame))));
    const facts = html('dl', {}, factList(site.facts), html('dt', {}, 'site'), html('dd', {}, site.id));
    return html('tr', { class: 'detail' }, html('td', { colspan: this.columns.length }, facts, html('ol', {}, frames)));
  }

  draw() {
    const { order } = this.columns[this.sortedBy];
    const shown = [...this.sites].sort((a, b) => order(b) - order(a)).slice(0, this.rows);
    refill(this.element.tHead, html('tr', {}, this.columns.map((column, i) => this.heading(column, i))));
    refill(this.element.tBodies[0], shown.flatMap((site) => this.row(site)));
    this.more.hidden = shown.length === this.sites.length;
  }
}
