// Keeps the end of the conversation in view as it grows, unless the reader has gone elsewhere.
import { byId } from "./dom.js";

const END_PIXELS = 40; // how near the end still counts as being there

const [scroller, sheet] = [byId("scroller"), byId("sheet")];
let followsEnd = true;

export function showEnd() {
  followsEnd = true;
  scroller.scrollTop = scroller.scrollHeight;
}

/** Lets the sheet shrink to its text again. */
export function releaseHeight() {
  sheet.style.minHeight = "";
}

// One step's draft may be shorter than the last. The sheet keeps its height, or the scrolled text would jump.
new ResizeObserver(() => {
  sheet.style.minHeight = `${sheet.getBoundingClientRect().height}px`;
  if (followsEnd) showEnd();
}).observe(sheet);

// The event of a scroll comes late, when the text may have grown again. So only a move up ends the following.
let lastTop = 0;
scroller.addEventListener("scroll", () => {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < END_PIXELS;
  if (isAtEnd || scroller.scrollTop < lastTop) followsEnd = isAtEnd;
  lastTop = scroller.scrollTop;
});
for (const kind of ["click", "input"]) scroller.addEventListener(kind, () => (followsEnd = false), true);
scroller.addEventListener("click", ({ target }) => target.closest("summary") && releaseHeight());
addEventListener("resize", releaseHeight);
