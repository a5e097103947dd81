// All that differs in admission with the room check and without it.
import { inject, injectable } from 'tsyringe';
import { Evictor } from '../preemption/evictor.ts';
import { CapacityQueue } from '../queue/capacity-queue.ts';
import type { Candidate, Queue, Verdict } from '../queue/verdict.ts';
import { FitCheck } from '../quorum/fit-check.ts';
import { ScaleUp } from '../scale-up/scale-up.ts';
import { TOPOLOGY_ANNOTATION } from './annotations.ts';

export interface RoomCheck {
  readonly isOn: boolean;
  readonly queue: Queue;
  readonly evictor?: Evictor;
  readonly scaleUp?: ScaleUp;
  readonly fitCheck?: FitCheck;
}

@injectable()
export class RoomCheckOn implements RoomCheck {
  readonly isOn = true;

  constructor(
    @inject(CapacityQueue) readonly queue: Queue,
    @inject(Evictor) readonly evictor: Evictor,
    @inject(ScaleUp) readonly scaleUp: ScaleUp,
    @inject(FitCheck) readonly fitCheck: FitCheck,
  ) {}
}

@injectable()
export class RoomCheckOff implements RoomCheck {
  readonly isOn = false;
  readonly queue: Queue = {
    consult(_id, candidates) {
      const turns = candidates.map((candidate) => ({ candidate, verdict: onQuorumAlone(candidate) }));
      return turns.find(({ verdict }) => verdict.step === 'release') ?? turns[0];
    },
    nodeSelectorFor: () => ({}),
    dueForRelease: (pods) => pods,
  };
}

function onQuorumAlone({ topology }: Candidate): Verdict {
  if (!topology?.required) return { step: 'release', nodes: new Map(), unjudged: [] };
  const message = `${TOPOLOGY_ANNOTATION} needs the room check, which is off. Switch that on, or put "preferred:" before the label`;
  return { step: 'hold', reason: 'InvalidTopology', message, lacksNodes: false };
}
