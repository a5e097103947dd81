import { join } from 'node:path';
import type { Image } from './archive.ts';
import { layerOfFiles } from './layers.ts';

/**
 * Stands in for a DolphinScheduler worker, and runs no task. Its gauges say idle until `set-tasks <running>
 * <waiting>` is run in it. The other servers' stand-ins have `dsmaster`, `dsapi` or `dsalert` for `dsworker`.
 */
export const DSWORKER_IMAGE = 'localhost/dsworker-stand-in:3.2.2';

/** Each stand-in also has this tag, so that there is a version to upgrade from. */
const EARLIER_VERSION = '3.2.1';

interface Server {
  httpPort: number;
  rpcPort?: number;
  contextPath?: string;
}

const SERVERS: Record<string, Server> = {
  dsworker: { httpPort: 1235, rpcPort: 1234 },
  dsmaster: { httpPort: 5679, rpcPort: 5678 },
  dsalert: { httpPort: 50_053, rpcPort: 50_052 },
  dsapi: { httpPort: 12_345, contextPath: '/dolphinscheduler' },
};

const GAUGES = '/www/actuator/prometheus';

const gaugePage = (running: string, waiting: string): string => `\
# TYPE ds_worker_active_execute_thread gauge
ds_worker_active_execute_thread{application="worker-server",} ${running}.0
# TYPE ds_worker_execute_queue_size gauge
ds_worker_execute_queue_size{application="worker-server",} ${waiting}.0
`;

const WORKER_FILES = {
  [GAUGES]: gaugePage('0', '0'),
  // Renamed into place, so that no request sees half a page.
  '/usr/local/bin/set-tasks': `#!/bin/sh
set -eu
cat >${GAUGES}.new <<END
${gaugePage('$1', '$2')}END
mv ${GAUGES}.new ${GAUGES}
`,
};

/** `base` has the layers with an init process and a shell, and the environment that finds its commands. */
export function dolphinSchedulerImages(folder: string, base: Omit<Image, 'names'>): Image[] {
  return Object.entries(SERVERS).map(([kind, server]) => {
    const name = DSWORKER_IMAGE.replace('dsworker', kind);
    const health = `/www${server.contextPath ?? ''}/actuator/health`;
    const own = layerOfFiles(join(folder, kind), {
      '/usr/local/bin/start': startScript(server),
      [`${health}/liveness`]: '{"status":"UP"}',
      [`${health}/readiness`]: '{"status":"UP"}',
      ...(name === DSWORKER_IMAGE ? WORKER_FILES : {}),
    });
    return {
      names: [name, name.replace(/:.*/, `:${EARLIER_VERSION}`)],
      layers: [...base.layers, own],
      config: { ...base.config, Entrypoint: ['/init', '--', '/usr/local/bin/start'] },
    };
  });
}

/** The RPC port answers HTTP with the pod's host name. The actuator logs each request. */
function startScript({ httpPort, rpcPort }: Server): string {
  const rpc = ['mkdir -p /tmp/rpc', 'hostname >/tmp/rpc/index.html', `httpd -p ${rpcPort} -h /tmp/rpc`];
  const actuator = `exec httpd -f -vv -p "\${SERVER_PORT:-${httpPort}}" -h /www`;
  return ['#!/bin/sh', 'set -e', ...(rpcPort ? rpc : []), actuator, ''].join('\n');
}
