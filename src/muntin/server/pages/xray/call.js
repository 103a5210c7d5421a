// One call: what it would have been, what each stage did to it, and what was sent.

import { fill, h } from "../lib/dom.js";
import { count, dollars, number, percent } from "../lib/format.js";
import { meter } from "../lib/meter.js";
import { stageCards } from "../lib/stages.js";
import { notice, subheading } from "../lib/ui.js";
import { requestView } from "./request.js";
import { basisOf } from "./totals.js";

/** `setCall` takes the same call again, once its bill has arrived. */
export function callView(call, seen, source) {
  const sizes = (name) => Object.fromEntries(Object.entries(seen.layers).map(([layer, both]) => [layer, both[name]]));
  const bars = [
    { label: "Naive", layers: sizes("original_tokens"), total: seen.original_tokens },
    { label: "Sent", layers: sizes("tokens"), total: seen.tokens },
  ];
  const bill = h("p", { class: "bill" });
  const setCall = ({ figures }) => void fill(bill, billOf(figures));
  setCall(call);
  const element = [
    meter(bars, { budget: call.budget }),
    bill,
    causes(call),
    seen.warnings.map((warning) => notice("Warning", warning)),
    stagesOf(seen),
    requestView(seen, source),
  ];
  return { id: call.id, element, setCall };
}

function billOf(figures) {
  const { billed, priced, tokens, cached_tokens: cached, cost, original_cost } = figures;
  const read = `${count(tokens, "input token")}, ${number(cached)} ${billed ? "read" : "expected"} from the cache`;
  const money = priced ? `: ${dollars(cost)}, against an estimated ${dollars(original_cost)} naive.` : ".";
  return [basisOf(figures), h("span", {}, read + money)];
}

function causes({ compaction, cache_break: broken }) {
  if (compaction && broken === `compaction: ${compaction}`) {
    return notice("Compaction, which broke the cache", compaction);
  }
  return [compaction && notice("Compaction", compaction, "accent"), broken && notice("Cache break", broken)];
}

function stagesOf({ savings, tokens, original_tokens: naive, estimated }) {
  const [ahead, counted] = [savings.filter((one) => one.ahead), savings.filter((one) => !one.ahead)];
  const outcome = naive < tokens ? `${number(tokens - naive)} tokens added` : `${number(naive - tokens)} tokens saved`;
  const sum = `${outcome}, ${percent(Math.abs(naive - tokens), naive)} of naive${estimated ? ", by estimate" : ""}`;
  const part = (title, about, stages) =>
    h("section", {}, subheading(title, about), stages.length > 0 && stageCards(stages));
  const ends = [
    { title: "Naive", value: number(naive), detail: "The request as it was given" },
    { title: "Sent", value: number(tokens), detail: "What the model read" },
  ];
  return [
    ahead.length > 0 && part("Processors", "They run first, so the naive size is after them", ahead),
    counted.length ? part("Stages", sum, [ends[0], ...counted, ends[1]]) : part("Stages", "None changed its size", []),
  ];
}
