import { once } from 'node:events';
import { existsSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import type { RealWorker } from './workers.ts';

/** The magic byte, the protocol's version, and the number of 3.1.4's TASK_DISPATCH_REQUEST. */
const DISPATCH_HEADER = [0xbe, 0, 13];

export interface ShellTask {
  /** Lets the script end. */
  release(): void;
  /** Whether the script reached its last line. */
  completed(): boolean;
}

let lastId = 0;

/** Dispatches a shell task as a master would, and waits until its script runs. */
export async function startShellTask(worker: RealWorker): Promise<ShellTask> {
  const id = ++lastId;
  const mark = (name: string): string => join(worker.folder, `task-${id}-${name}`);
  const rawScript = [
    `touch '${mark('started')}'`,
    `until [ -e '${mark('released')}' ]; do sleep 0.2; done`,
    `touch '${mark('completed')}'`,
  ].join('\n');

  const socket = connect(worker.port('rpc'), worker.address);
  await once(socket, 'connect');
  socket.write(
    dispatchFrame({
      // No master listens there: the worker keeps its reports for a retry, and carries on.
      messageSenderAddress: '127.0.0.1:5678',
      taskExecutionContext: {
        taskInstanceId: id,
        processInstanceId: id,
        processDefineCode: 1,
        taskName: `task-${id}`,
        taskType: 'SHELL',
        tenantCode: 'root',
        firstSubmitTime: '2020-01-01 00:00:00',
        taskTimeout: 3600,
        environmentConfig: 'true',
        taskParams: JSON.stringify({ rawScript, localParams: [], resourceList: [] }),
      },
    }),
  );
  try {
    await worker.jvm.waitUntil(() => {
      if (!existsSync(mark('started'))) throw new Error('The task has not started');
    }, 60_000);
  } finally {
    socket.destroy();
  }
  return {
    release: () => writeFileSync(mark('released'), ''),
    completed: () => existsSync(mark('completed')),
  };
}

function dispatchFrame(command: object): Buffer {
  const requestId = Buffer.alloc(8);
  return Buffer.concat([Buffer.from(DISPATCH_HEADER), requestId, sized({ items: {} }), sized(command)]);
}

function sized(value: object): Buffer {
  const json = Buffer.from(JSON.stringify(value));
  const length = Buffer.alloc(4);
  length.writeInt32BE(json.length);
  return Buffer.concat([length, json]);
}
