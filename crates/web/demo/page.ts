// What both halves of the page share. Text from a file only ever becomes a text node.
import type { Progress } from "../dist/index.js";
import type { Calls } from "./worker.js";

export const byId = <T = HTMLElement>(id: string): T => document.getElementById(id) as T;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** Starts a worker, and gives the way to call it. */
export function startWorker() {
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  return <Name extends keyof Calls>(
    name: Name,
    argument: Parameters<Calls[Name]>[0],
    onProgress?: (progress: Progress) => void,
  ): Promise<Awaited<ReturnType<Calls[Name]>>> =>
    new Promise((resolve, reject) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = ({ data }) => {
        if ("progress" in data) return onProgress?.(data.progress);
        port1.close();
        return "error" in data ? reject(new Error(data.error)) : resolve(data.result);
      };
      worker.postMessage([name, argument], [port2]);
    });
}

/** Shows what is going on, and then how it went. */
export async function report(
  id: string,
  doing: string,
  work: () => Promise<string>,
): Promise<void> {
  const show = (textContent: string, className = ""): unknown =>
    Object.assign(byId(id), { textContent, className });
  show(doing);
  await work().then(show, (error: Error) => show(error.message, "error"));
}

/** Takes a file that is chosen in this input, or dropped on its section. */
export function onFile(id: string, take: (file: File) => void): void {
  const input = byId<HTMLInputElement>(id);
  const takeFirst = (files?: FileList | null): void => files?.[0] && take(files[0]);
  input.onchange = () => takeFirst(input.files);
  const section = input.closest("section") as HTMLElement;
  section.ondragover = (event) => event.preventDefault();
  section.ondrop = (event) => {
    event.preventDefault();
    takeFirst(event.dataTransfer?.files);
  };
}
