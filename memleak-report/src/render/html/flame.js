// The flame graph, callers above callees or holders above what they hold.
// Only the frames wide enough to see are ever built, so the number of sites hardly matters.

const FRAME_HEIGHT = 20;
const NARROWEST_PIXELS = 2;

class Flame {
  // `subject` has a frame's `name`, whether a site `grows`, and the `details` of some sites for a tooltip.
  // `onZoom` is called when a click has changed `focus`.
  constructor(element, subject, onZoom) {
    Object.assign(this, { element, subject });
    this.nodes = new WeakMap();
    const nodeAt = (event) => this.nodes.get(event.target);
    element.addEventListener('click', (event) => {
      if (!nodeAt(event)) return;
      this.focus = nodeAt(event);
      hideTip();
      onZoom();
    });
    element.addEventListener('pointermove', (event) =>
      nodeAt(event) ? showTip(event, this.describe(nodeAt(event))) : hideTip());
    element.addEventListener('pointerleave', hideTip);
  }

  load(sites, weight) {
    this.weight = weight;
    this.differential = data.kind === 'diff' && weight.live;
    // A site is as wide as the larger of its old and new self, so that one that is gone still shows.
    this.width = this.differential ? (site) => weight.of(site) - Math.min(weight.change(site), 0) : weight.of;
    this.root = this.focus = this.node(null, 'all', sites);
  }

  node(parent, name, sites) {
    return { parent, name, sites, depth: parent ? parent.depth + 1 : 0, width: sum(sites, this.width) };
  }

  children(node) {
    if (!node.children) {
      const groups = new Map();
      for (const site of node.sites) {
        if (site.stack.length <= node.depth) continue;
        const name = this.subject.name(site.stack.at(-1 - node.depth));
        if (groups.has(name)) groups.get(name).push(site);
        else groups.set(name, [site]);
      }
      node.children = Array.from(groups, ([name, sites]) => this.node(node, name, sites));
      node.children.sort((a, b) => b.width - a.width);
    }
    return node.children;
  }

  describe(node) {
    const { format, of, change } = this.weight;
    const own = sum(node.sites, of);
    return [
      node.name,
      `${format(own)} (${percent(own / (sum(this.root.sites, of) || 1))})`,
      this.differential && `${signed(sum(node.sites, change), format)} since the old snapshot`,
      ...this.subject.details(node.sites),
    ];
  }

  colour(node) {
    if (this.differential) {
      const share = sum(node.sites, this.weight.change) / node.width;
      return `hsl(${share > 0 ? 6 : 215} ${share ? 85 : 0}% ${90 - 24 * Math.sqrt(Math.abs(share))}%)`;
    }
    let hash = 0;
    for (const letter of node.name) hash = (hash * 31 + letter.codePointAt(0)) % 9973;
    return `hsl(${105 + (hash % 60)} ${46 + (hash % 17)}% ${66 + (hash % 11)}%)`;
  }

  box(node, left, width, matching) {
    const frames = (site) => matching[site.stack.at(-node.depth)];
    const matches = matching && node.parent && node.sites.some(frames);
    const growsHere = (site) => site.stack.length === node.depth && this.subject.grows(site) && !this.differential;
    const growing = sum(node.sites.filter(growsHere), this.width);
    const box = html('div', {
      class: [matches && 'match', node.depth < this.focus.depth && 'caller', growing && 'grows'].filter(Boolean).join(' '),
      style: `left:${left * 100}%;width:${width * 100}%;top:${node.depth * FRAME_HEIGHT}px;` +
        `--fill:${this.colour(node)};--growing:${(100 * growing) / node.width}%`,
    }, width * this.pixels > 24 && node.name);
    this.nodes.set(box, node);
    return box;
  }

  // `matching` says of each frame whether the search found it, or is null.
  draw(matching) {
    this.pixels = this.element.clientWidth;
    const boxes = [];
    let depth = 0;
    const pending = this.focus.width > 0 ? [[this.focus, 0]] : [];
    while (pending.length > 0) {
      let [node, left] = pending.pop();
      boxes.push(this.box(node, left, node.width / this.focus.width, matching));
      depth = Math.max(depth, node.depth);
      for (const child of this.children(node)) {
        const width = child.width / this.focus.width;
        if (width * this.pixels < NARROWEST_PIXELS) break;
        pending.push([child, left]);
        left += width;
      }
    }
    for (let node = this.focus.parent; node; node = node.parent) boxes.push(this.box(node, 0, 1, matching));
    refill(this.element, boxes.length > 0 ? boxes : 'There is nothing to draw by this weight.');
    this.element.style.height = `${(depth + 1) * FRAME_HEIGHT}px`;
  }
}
