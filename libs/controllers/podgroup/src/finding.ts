/** What the quorum review or the scale-up has to say in the `Admitted` condition, and when to ask it again. */
export interface Finding<T> {
  says?: T;
  requeueAfterMs?: number;
}
