// The pictures for the next message, which can be chosen, pasted or dropped.
import { byId, element, say } from "./dom.js";

export let images = []; // data URLs

export function setImages(urls) {
  images = urls;
  const buttons = urls.map((src, index) => {
    const picture = element("img", { src, alt: "Remove this image" });
    const button = element("button", { type: "button", title: "Remove this image" }, picture);
    button.addEventListener("click", () => {
      setImages(images.toSpliced(index, 1));
      byId("message").focus();
    });
    return button;
  });
  byId("attached").replaceChildren(...buttons);
}

async function attach(files) {
  for (const file of [...files]) {
    if (!byId("files").accept.split(",").includes(file.type)) {
      say(`${file.name} is no PNG, JPEG, WebP or GIF image.`);
      continue;
    }
    const reader = new FileReader();
    await new Promise((onloadend) => Object.assign(reader, { onloadend }).readAsDataURL(file));
    if (reader.error) say(`${file.name} cannot be read: ${reader.error.message}`);
    else setImages([...images, reader.result]);
  }
}

byId("attach").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", ({ target }) => attach(target.files).then(() => (target.value = "")));
addEventListener("paste", (event) => attach(event.clipboardData.files));
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (event.dataTransfer.files.length > 0) event.preventDefault();
  attach(event.dataTransfer.files);
});
