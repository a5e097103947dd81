import { conflicts, lostAnswers, serverErrors, throttling } from './answers.ts';
import type { Fault } from './fault.ts';
import { kill, killUnanswered } from './kills.ts';
import { frozenLeader, isolatedLeader, staleStandby } from './leaders.ts';
import { randomMoves, staleRandomMoves } from './mischief.ts';
import {
  apiServerRestart,
  compactedWatches,
  droppedWatches,
  silence,
  staleKinds,
  staleParents,
  stalePods,
} from './watches.ts';

export const FAULTS: readonly Fault[] = [
  ...[kill, killUnanswered, lostAnswers, conflicts, throttling, serverErrors],
  ...[stalePods, staleParents, staleKinds, droppedWatches, compactedWatches, silence, apiServerRestart],
  ...[frozenLeader, isolatedLeader, staleStandby, randomMoves, staleRandomMoves],
];
