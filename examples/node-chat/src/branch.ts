// Editing or regenerating forks a handle, so a chat's session has several. Two labels say which of them the chat shows.

export const FIRST_HANDLE = "root/support.1";

/** Where a message is. */
export interface Place {
  handleId: string;
  task: number;
}

export class Branch {
  /** The handle that takes the next message. */
  readonly handleId: string;
  /** The handles that it descends from, oldest first, each with the first of its tasks that the fork left out. */
  readonly #forks: [handleId: string, beforeTask: number][];

  constructor(labels: Record<string, string>) {
    this.handleId = labels.handle;
    this.#forks = JSON.parse(labels.forks ?? "[]");
  }

  shows({ handleId, task }: Place): boolean {
    return handleId === this.handleId || this.#forks.some(([id, beforeTask]) => id === handleId && task < beforeTask);
  }

  /** The labels of the branch in which `handle` goes on from just before the message at `place`. */
  labelsOfFork(place: Place, handle: string): Record<string, string> {
    const index = this.#forks.findIndex(([id]) => id === place.handleId);
    const forks = this.#forks.slice(0, index < 0 ? undefined : index);
    // A handle that keeps none of its own tasks adds nothing to show, so regenerating again and again takes no room.
    if (place.task > 1) forks.push([place.handleId, place.task]);
    return { handle, forks: JSON.stringify(forks) };
  }
}
