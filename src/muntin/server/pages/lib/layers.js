// The layers of a request, from the bottom of a stack to its top. style.css gives each its colour.

const LAYERS = ["tools", "system", "schema", "digest", "blocks", "messages", "results", "recalled", "notices"];

export const colour = (name) => `var(--${LAYERS.includes(name) ? name : "other"})`;

export const totalOf = (layers) => Object.values(layers).reduce((a, b) => a + b, 0);

/** The names in these { name: tokens }, in order. */
export function layersOf(stacks) {
  const present = new Set(stacks.flatMap((stack) => Object.keys(stack).filter((name) => stack[name])));
  return [...new Set([...LAYERS.filter((name) => present.has(name)), ...present])];
}
