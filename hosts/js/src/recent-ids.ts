const REMEMBERED = 4096;

/** A set of ids that forgets the oldest, so that it does not grow for as long as the process lives. */
export class RecentIds {
  readonly #ids = new Set<string>();

  has(id: string): boolean {
    return this.#ids.has(id);
  }

  add(id: string): void {
    this.#ids.add(id);
    const [oldest = id] = this.#ids;
    if (this.#ids.size > REMEMBERED) this.#ids.delete(oldest);
  }
}
