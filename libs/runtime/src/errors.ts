/** Ends the process with its message and no stack. */
export class FatalError extends Error {}

/** A failed reconcile that is counted and not retried: only a change to the object can mend it. */
export class TerminalError extends Error {}
