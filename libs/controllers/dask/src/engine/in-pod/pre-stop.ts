import type { Container, Pod, PodSpec } from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import type { DaskCluster, Template, WorkerGroup } from '../model.ts';
import { commandLineOf, daskCommand } from '../pods.ts';
import { CONNECT, connectionOf, pythonCommand } from './python.ts';

/** Unless the template sets one. The hook ends as soon as it can, but deleting a namespace may take half of this. */
const GRACE_SECONDS = 300;

/** The script's first line. */
export const HOOK_MARKER = '"Tutti: retire this pod\'s Dask workers"';

/** The steps of `workers/removal.ts`, by a pod that has a deadline and cannot count on the manager. */
const SCRIPT = String.raw`${HOOK_MARKER}
${CONNECT}
import contextlib, glob, subprocess
deadline = time.time() + given["seconds"]
users_hook = subprocess.Popen(["/bin/sh", "-c", 'exec "$@"', "sh", *sys.argv[2:]])

host, port = re.fullmatch(r"(?:\w+://)?\[?(.*?)\]?(?::(\d+))?/?", address).groups("8786")

# Asked of the kernel, since the Service does not lead to a scheduler that is too busy for its probe.
def is_connected():
    rows = [row.split() for table in glob.glob("/proc/net/tcp*") for row in open(table)]
    return any(row[2].endswith(":%04X" % int(port)) and row[3] == "01" for row in rows)

# Where a Service is resolved in the socket, as by Cilium, the kernel shows its target port.
def is_listening():
    try:
        return not socket.create_connection((host, port), 2).close()
    except OSError:
        return False

def own(workers):
    hosts, sockets = set(), set()
    if not given.get("hostNetwork"):
        hosts = {socket.gethostname(), *(each[4][0] for each in socket.getaddrinfo(socket.gethostname(), 0))}
    elif not given.get("hostPID"):
        import psutil
        sockets = {"%s:%d" % tuple(each.laddr) for each in psutil.net_connections("tcp") if each.pid}
    name = re.escape(os.getenv("DASK_WORKER_NAME") or socket.gethostname()) + r"(-\d+)?"
    return [a for a, w in workers.items() if w["host"] in hosts or re.sub(r".*/|[][]", "", a) in sockets or re.fullmatch(name, str(w["name"]))]

def is_executing(worker):
    counts = worker["metrics"].get("task_counts", worker["metrics"])
    return any(counts.get(state) for state in ("executing", "long-running", "resumed"))

async def has_finished(scheduler, workers, mine, closing, beats):
    if not any((await scheduler.processing(workers=mine)).values()):
        return True
    # Tasks that are queued on a closing worker never start. Only a later heartbeat shows what it runs.
    for a in mine:
        quiet = a in closing and not is_executing(workers[a])
        beats[a] = beats.get(a, set()) | {workers[a]["last_seen"]} if quiet else set()
    return all(len(beats[a]) > 2 for a in mine)

async def set_status(scheduler, workers, status):
    import cloudpickle
    function = cloudpickle.dumps(lambda dask_worker: dask_worker.handle_worker_status_change(status, "tutti"))
    await scheduler.broadcast(msg={"op": "run", "function": function}, workers=workers)

async def hand_over(scheduler, mine, others, remove):
    kept = list(set(mine) - set(await scheduler.retire_workers(workers=mine, remove=remove)))
    if not kept or not others:
        return not kept
    # The refusal puts the old status back, by a message that is still on its way.
    await asyncio.sleep(0.5)
    # The scheduler moves nothing off a worker that has an actor. Unless that worker is closing, it may drop the copies.
    with contextlib.suppress(Exception):
        await set_status(scheduler, kept, "closing_gracefully")
    held = await scheduler.broadcast(msg={"op": "keys"}, workers=kept)
    failure = await scheduler.replicate(keys=[key for a in kept for key in held[a]], n=1, workers=others, delete=False)
    for a in kept if remove and not failure else []:
        await scheduler.unregister(address=a, stimulus_id="tutti")
    return not failure

async def retire(scheduler):
    copied, beats = 0, {}
    while True:
        workers = (await scheduler.identity())["workers"]
        mine = own(workers)
        if not mine:
            return
        closing = [a for a in mine if workers[a].get("status") == "closing_gracefully"]
        others = [a for a, w in workers.items() if a not in mine and w.get("status") == "running"]
        late = time.time() > deadline
        # More than it has, since another may have joined meanwhile.
        needed = set(mine) - set(await scheduler.workers_to_close(n=len(workers) + 1000))
        # The real grace period may be shorter, so results are copied first and as they come, even during a shuffle.
        if not late and time.time() > copied + (20 if needed else 3):
            await hand_over(scheduler, mine, others, False)
            copied = time.time()
            continue
        if late or not needed and users_hook.poll() is not None and await has_finished(scheduler, workers, mine, closing, beats):
            if await hand_over(scheduler, mine, others, True):
                return
            await asyncio.sleep(2)
        elif needed and closing:
            await set_status(scheduler, closing, "running")
        await asyncio.sleep(0.5 + len(workers) / 200)

async def main():
    from distributed.core import rpc
    async with rpc(address, connection_args=security().get_connection_args("worker"), timeout=5) as scheduler:
        await retire(scheduler)

try:
    worth_a_try, late_failures = is_connected() or is_listening(), 0
    while worth_a_try:
        try:
            asyncio.run(main())
            break
        except Exception:
            # Only a hook that ends by itself gets its error into an Event.
            late_failures += time.time() > deadline
            if late_failures > 5:
                raise
            time.sleep(1)
            worth_a_try = is_connected()
finally:
    users_hook.wait()
sys.exit(users_hook.returncode)
`;

/** What the kubelet does for an `httpGet` hook. It checks no certificate or status either. */
const HTTP_GET = `
import contextlib, json, socket, ssl, sys, urllib.request
given = json.loads(sys.argv[1])
host = given.get("host") or socket.getaddrinfo(socket.gethostname(), 0)[0][4][0]
url = "%s://%s:%d/%s" % (given["scheme"], "[%s]" % host if ":" in host else host, given["port"], given["path"].lstrip("/"))
handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
with contextlib.suppress(urllib.error.HTTPError):
    urllib.request.build_opener(*handlers).open(urllib.request.Request(url, headers=given["headers"])).read()
`;

/** Whether the pod hands its results over by itself when it is deleted. Those from before the hook existed do not. */
export function hasPreStopHook({ spec }: Pick<Pod, 'spec'>): boolean {
  return spec.containers.some(({ lifecycle }) =>
    lifecycle?.preStop?.exec?.command?.some((word) => word.startsWith(HOOK_MARKER)),
  );
}

/** The same cluster, with workers that retire themselves when their pod is deleted. No revision changes. */
export function withPreStopHook(cluster: DaskCluster): DaskCluster {
  const hooked = (group: WorkerGroup, template: Template | Problem): Template | Problem =>
    template instanceof Problem || group.retireOnDrain === false
      ? template
      : { ...template, pod: { ...template.pod, spec: hookedSpec(template.pod.spec, group, cluster) } };
  return {
    ...cluster,
    workerGroups: cluster.workerGroups.map((group) => ({
      ...group,
      template: (port) => hooked(group, group.template(port)),
    })),
  };
}

function hookedSpec(spec: PodSpec, group: WorkerGroup, { scheduler }: DaskCluster): PodSpec {
  const { terminationGracePeriodSeconds: grace = GRACE_SECONDS, hostNetwork, hostPID } = spec;
  // The rest is for copying the last results.
  const seconds = grace - Math.min(Math.max(grace / 5, 3), 60);
  const containers = spec.containers.map((container) => {
    if (container.name !== group.container && !daskCommand('worker').test(commandLineOf(container)))
      return container;
    const settings = { ...connectionOf(container, scheduler.name), seconds, hostNetwork, hostPID };
    const command = pythonCommand(SCRIPT, settings, ...usersHookOf(container));
    return { ...container, lifecycle: { ...container.lifecycle, preStop: { exec: { command } } } };
  });
  return { ...spec, containers, terminationGracePeriodSeconds: grace };
}

/** A container has room for one hook, so ours runs the user's beside itself, as a command. */
function usersHookOf({ lifecycle, ports }: Container): string[] {
  const { exec, sleep, httpGet } = lifecycle?.preStop ?? {};
  if (sleep) return ['sleep', String(sleep.seconds)];
  if (!httpGet) return exec?.command ?? [];
  return pythonCommand(HTTP_GET, {
    host: httpGet.host,
    scheme: (httpGet.scheme ?? 'HTTP').toLowerCase(),
    port: ports?.find(({ name }) => name === httpGet.port)?.containerPort ?? Number(httpGet.port),
    path: httpGet.path ?? '',
    headers: Object.fromEntries((httpGet.httpHeaders ?? []).map(({ name, value }) => [name, value])),
  });
}
