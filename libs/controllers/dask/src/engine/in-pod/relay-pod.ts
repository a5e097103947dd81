import type { Container, Labels, PodSpec } from '@tutti/kube';
import type { Metadata } from '@tutti/runtime';
import { ARGUMENTS, OPERATIONS, RESUME_PICKLE } from '../../scheduler-rpc/operations.ts';
import { GROUP_LABEL } from '../gang.ts';
import { DASK_DEFAULT_PORTS, type Scheduler, type Template, type WorkerGroup } from '../model.ts';
import { CONNECT, connectionOf, pythonCommand } from './python.ts';

/** The value of a relay's role label, where its cluster's other pods have `scheduler` or `worker`. */
export const RELAY_ROLE = 'relay';
export const RELAY_PORT = DASK_DEFAULT_PORTS.comm;

const SCRAPE_KEY = /^(prometheus\.io\/|tutti\.operator\/metrics-)/;

/** In case the manager is not there to delete it. */
const EXIT_AFTER_SECONDS = 120;

/**
 * Speaks Dask's framing to the manager, which has to show the token first, and passes on only what the manager ever
 * sends. It loads no pickle of a caller's.
 */
const SCRIPT = `${CONNECT}
import hashlib, hmac, msgpack, ssl, struct
from distributed.comm import connect
from distributed.protocol import dumps
credentials = security()
broadcasts = [None, {"op": "keys"}, {"op": "run", "function": given["resume"].encode()}]
callers, used = set(), time.time()

async def read(reader, limit):
    _, count, size = struct.unpack("<3Q", await reader.readexactly(24))
    if count != 1 or size > limit:
        raise ValueError("not a request")
    return msgpack.unpackb(await reader.readexactly(size), raw=False)

def write(writer, message):
    frame = dumps(message)[0]
    writer.write(struct.pack("<3Q", 16 + len(frame), 1, len(frame)) + frame)

async def serve(reader, writer):
    global used
    comm = None
    try:
        token = (await asyncio.wait_for(read(reader, 1024), 5))["token"]
        if not hmac.compare_digest(hashlib.sha256(token.encode()).hexdigest(), given["digest"]):
            return
        callers.add(writer)
        comm = await connect(address, timeout=4, deserialize=False, **credentials.get_connection_args("worker"))
        write(writer, {"pickle-protocol": 4})
        while True:
            request = await read(reader, 1 << 24)
            if request["op"] not in given["operations"] or set(request) - set(given["arguments"]) or request.get("msg") not in broadcasts:
                raise ValueError("not an operation of the manager's")
            await comm.write(request)
            write(writer, await comm.read())
    except asyncio.IncompleteReadError:
        pass
    except Exception as error:
        if writer in callers:
            print(repr(error), "from", repr(error.__cause__), flush=True)
            write(writer, {"status": "relay-error"})
    finally:
        if writer in callers:
            callers.remove(writer)
            used = time.time()
        if comm:
            comm.abort()
        writer.close()

async def main():
    context = None
    if given["encrypt"]:
        context = credentials.get_listen_args("worker")["ssl_context"]
        if not context:
            sys.exit("The worker's template gives no certificate: neither --tls-cert nor Dask's configuration")
        context.verify_mode = ssl.CERT_NONE
    await asyncio.start_server(serve, given.get("host"), given["port"], ssl=context)
    while callers or time.time() < used + given["seconds"]:
        await asyncio.sleep(1)

asyncio.run(main())
`;

export interface RelaySettings {
  /** The SHA-256 of the token, so that reading the pod gives no access. */
  digest: string;
  encrypt: boolean;
}

/** A pod that has a worker's image, identity and certificates, and none of its work. */
export function relayPod(
  scheduler: Scheduler,
  group: WorkerGroup,
  { pod: { metadata, spec }, claims = [] }: Template,
  settings: RelaySettings,
): { metadata: Metadata; spec: PodSpec } {
  const containers = spec.containers
    .filter(({ name }) => name === group.container)
    .map((worker) => relayContainer(worker, scheduler.name, settings));
  const annotations = Object.entries(metadata.annotations ?? {}).filter(
    // AppArmor's name containers, and the API server refuses one for a container that is not there.
    ([key]) =>
      !SCRAPE_KEY.test(key) && (!key.startsWith('container.') || key.endsWith(`/${group.container}`)),
  );
  return {
    metadata: {
      labels: relayLabels(scheduler, group, metadata.labels),
      annotations: Object.fromEntries(annotations),
    },
    spec: {
      ...spec,
      containers,
      volumes: [...(spec.volumes ?? []), ...claims.map(({ metadata: { name } }) => ({ name, emptyDir: {} }))],
      restartPolicy: 'Never',
      terminationGracePeriodSeconds: 1,
      affinity: { nodeAffinity: spec.affinity?.nodeAffinity },
      topologySpreadConstraints: undefined,
      schedulingGates: undefined,
      readinessGates: undefined,
      resourceClaims: undefined,
      resources: undefined,
      hostNetwork: undefined,
    },
  };
}

function relayContainer(worker: Container, schedulerName: string, settings: RelaySettings): Container {
  const command = pythonCommand(SCRIPT, {
    ...connectionOf(worker, schedulerName),
    ...settings,
    ...{ port: RELAY_PORT, seconds: EXIT_AFTER_SECONDS },
    ...{ operations: OPERATIONS, arguments: ARGUMENTS, resume: RESUME_PICKLE },
  });
  // An entry point that is given a whole command may be what activates the environment.
  const hasEntryPoint = !worker.command && /dask|python|sh$/.test(worker.args?.[0] ?? '');
  return {
    ...worker,
    ...(hasEntryPoint ? { args: command } : { command, args: undefined }),
    ports: [{ name: RELAY_ROLE, containerPort: RELAY_PORT }],
    resources: { requests: { cpu: '10m', memory: '64Mi' }, limits: { cpu: '1', memory: '512Mi' } },
    readinessProbe: { tcpSocket: { port: RELAY_PORT }, periodSeconds: 1, failureThreshold: 30 },
    livenessProbe: undefined,
    startupProbe: undefined,
    lifecycle: undefined,
  };
}

/** The worker's, less those that make a pod a member of its group or its gang. */
function relayLabels(scheduler: Scheduler, group: WorkerGroup, labels: Labels): Labels {
  const users = Object.entries(labels).filter(([key]) => !(key in group.labels) && key !== GROUP_LABEL);
  const ours = Object.entries(scheduler.labels).map(([key, value]): [string, string] => [
    key,
    group.labels[key] === value ? value : RELAY_ROLE,
  ]);
  return Object.fromEntries([...users, ...ours]);
}
