import type { KubeObject } from '@tutti/kube';
import { inject, injectable, type InjectionToken } from 'tsyringe';
import { EventSink } from './event-sink.ts';

export const EVENT_SOURCE: InjectionToken<string> = Symbol('EventSource');

/** Records Events in one controller's name. It neither waits nor fails. Record changes, not states. */
@injectable()
export class EventRecorder {
  constructor(
    @inject(EventSink) private readonly sink: EventSink,
    @inject(EVENT_SOURCE) private readonly source: string,
  ) {}

  normal(object: KubeObject, reason: string, message: string): void {
    this.sink.record({ object, source: this.source, type: 'Normal', reason, message });
  }

  warning(object: KubeObject, reason: string, message: string): void {
    this.sink.record({ object, source: this.source, type: 'Warning', reason, message });
  }

  /** For an object that has gone. Its Events that are still queued are written. */
  forget(object: KubeObject): void {
    this.sink.forget(object);
  }
}
