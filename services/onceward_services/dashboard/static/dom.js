// Building and updating the page. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "oninput", "onchange"];

// Characters that hide or reorder text are spelled out, so that what is approved is what is seen.
const INVISIBLE = /[\p{Cf}\p{Zl}\p{Zp}\0-\x08\x0b-\x1f\x7f-\x9f]/gu;
const spell = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;

/** `h("a.button.small", { href }, "text", child)`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const isSvg = tag === "svg" || tag === "path";
  const element = isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") element.style.cssText = value;
    else if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child !== false && child != null) element.append(String(child).replace(INVISIBLE, spell));
  }
  return element;
}

/** Give `parent` these children, changing as little as can be: focus and selection survive. */
export function show(parent, ...children) {
  patchChildren(parent, h("div", children));
}

function patchChildren(old, fresh) {
  let here = old.firstChild;
  for (const wanted of [...fresh.childNodes]) {
    let match = here;
    while (match && !isSame(match, wanted)) match = match.nextSibling;
    if (!match) {
      old.insertBefore(wanted, here);
      continue;
    }
    while (here !== match) here = removeAndAdvance(here);
    patch(match, wanted);
    here = match.nextSibling;
  }
  while (here) here = removeAndAdvance(here);
}

// A keyed row never becomes another row, so a button under the keyboard's focus keeps its meaning.
function isSame(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return false;
  return !(old instanceof Element) || (old.dataset.key === fresh.dataset.key && old.classList[0] === fresh.classList[0]);
}

function removeAndAdvance(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function patch(old, fresh) {
  if (!(old instanceof Element)) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  const value = fresh.value;
  patchChildren(old, fresh);
  if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}
