/** What sort of thing went wrong. `Internal` is a fault in Seafan. */
export type ErrorKind =
  | "BadFile"
  | "Unsupported"
  | "Input"
  | "Graph"
  | "Argument"
  | "Numerical"
  | "Memory"
  | "Io"
  | "Cancelled"
  | "Internal";

/** What every call throws: a kind to match, and a message to show. */
export class SeafanError extends Error {
  override readonly name = "SeafanError";
  readonly kind: ErrorKind;

  constructor(kind: ErrorKind, message: string, options?: ErrorOptions) {
    super(message, options);
    this.kind = kind;
  }
}

/** Calls into the module, which throws `[kind, message]`, and traps if it can't allocate. */
export function guarded<T>(call: () => T): T {
  try {
    return call();
  } catch (cause) {
    if (cause instanceof SeafanError) throw cause;
    if (Array.isArray(cause)) throw new SeafanError(cause[0], cause[1]);
    if (cause instanceof WebAssembly.RuntimeError) {
      const message = "the model needs more than the 4 GB of memory that WebAssembly can have";
      throw new SeafanError("Memory", message, { cause });
    }
    throw new SeafanError("Internal", cause instanceof Error ? cause.message : `${cause}`, {
      cause,
    });
  }
}
