// The table of the census's groups. A row opens to show what holds the group.

function showGroups(rows) {
  const cell = (content, kind = 'number') => html('td', { class: kind }, content);
  const row = (group) => {
    const [blocks, size, retained] = group.figures;
    const detail = html('tr', { class: 'detail', hidden: '' }, html('td', { colspan: 6 }, html('dl', {}, factList(group.facts))));
    const toggle = () => detail.toggleAttribute('hidden');
    const onkeydown = (event) => event.key === 'Enter' && toggle();
    const verdict = group.verdict && html('span', { class: `badge ${group.verdict[1]}` }, text(group.verdict[0]));
    const cells = [cell(verdict, ''), cell(group.rate && rate(group.rate)), cell(count(blocks)), cell(bytes(size)),
      cell(retained && bytes(retained)), cell(text(group.name), 'name')];
    return [html('tr', { class: 'group', tabindex: 0, onclick: toggle, onkeydown }, cells), detail];
  };
  $('census').hidden = data.groups.length === 0;
  refill($('groups').tBodies[0], data.groups.slice(0, rows).flatMap(row));
  $('more-groups').hidden = rows >= data.groups.length;
  $('more-groups').onclick = () => showGroups(2 * rows);
}
