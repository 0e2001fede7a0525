// The census: a table of its groups, whose rows open, and a flame graph of who holds what.

const FIRST_GROUP_ROWS = 10;

class Census {
  constructor(census) {
    Object.assign(this, census, { rows: FIRST_GROUP_ROWS, sortedBy: null, opened: new Set() });
    const figure = (title, member, format) =>
      ({ title, class: 'number', order: (group) => group[member] ?? 0, cell: (group) => group[member] && format(group[member]) });
    const label = (word, tone) => html('span', { class: `badge ${tone}` }, word);
    // A single count has no verdicts, and a count without a search has no holders.
    this.columns = [
      { title: 'Verdict', cell: ({ verdict }) => verdict && label(text(verdict[0]), verdict[1]) },
      figure('Rate', 'rate', rate),
      { title: 'Group', class: 'name', cell: (group) => text(group.name) },
      figure('Count', 'count', count),
      figure('Each', 'size', bytes),
      figure('Total', 'bytes', bytes),
      figure('With what they hold', 'retained', bytes),
      figure('Change', 'change', (change) => signed(change, bytes)),
      { title: 'Over time', cell: (group) => sparkline(this.seconds, group.series, group.bytes, group.verdict?.[1]) },
      { title: 'Held by', class: 'name holder', cell: ({ lost, holder }) =>
        lost ? [label('lost', 'alarm'), holder !== null && ` ${text(holder)}`] : holder !== null && text(holder) },
    ].filter((column) => this.groups.some(column.cell));

    this.flame = new Flame($('holders'), { name: text, grows: (path) => path.growing, details: () => [] }, () => this.draw());
    this.flame.load(this.paths, { of: (path) => path.bytes, format: bytes });
    $('census').hidden = false;
    $('group-search').addEventListener('input', () => this.draw());
    addEventListener('resize', () => this.draw());
    $('more-groups').addEventListener('click', () => {
      this.rows *= 2;
      this.draw();
    });
    $('unzoom-holders').addEventListener('click', () => {
      this.flame.focus = this.flame.root;
      this.draw();
    });
  }

  // A second click on a heading goes back to the most suspect first.
  heading(column) {
    const onclick = () => {
      this.sortedBy = this.sortedBy === column ? null : column;
      this.draw();
    };
    const attributes = { class: column.class ?? '', 'aria-sort': column === this.sortedBy ? 'descending' : 'none' };
    return html('th', attributes, column.order ? html('button', { onclick }, column.title) : column.title);
  }

  row(group) {
    // The row may have cut the name short.
    const detail = html('tr', { class: 'detail' }, html('td', { colspan: this.columns.length },
      html('dl', {}, html('dt', {}, 'name'), html('dd', {}, text(group.name)), factList(group.facts))));
    detail.hidden = !this.opened.has(group);
    const toggle = () => (detail.toggleAttribute('hidden') ? this.opened.delete(group) : this.opened.add(group));
    const onkeydown = (event) => event.key === 'Enter' && toggle();
    const cells = this.columns.map((column) => html('td', { class: column.class ?? '' }, column.cell(group)));
    return [html('tr', { class: 'group', tabindex: 0, onclick: toggle, onkeydown }, cells), detail];
  }

  draw() {
    const query = $('group-search').value.trim().toLowerCase();
    const found = query ? data.texts.map((each) => each.toLowerCase().includes(query)) : null;
    const matches = (group) => found[group.name] || group.facts.some(([label, words]) => found[words] || text(label) === query);
    const groups = this.groups.filter((group) => !found || matches(group));
    const order = this.sortedBy?.order;
    if (order) groups.sort((a, b) => order(b) - order(a));
    refill($('groups').tHead, html('tr', {}, this.columns.map((column) => this.heading(column))));
    refill($('groups').tBodies[0], groups.slice(0, this.rows).flatMap((group) => this.row(group)));
    $('group-count').textContent =
      `${count(groups.length)} of ${count(this.groups.length + this.omitted)} groups. Click one for its details.`;
    $('more-groups').hidden = this.rows >= groups.length;
    $('unzoom-holders').hidden = !this.flame.focus.parent;
    this.flame.draw(found);
  }
}
