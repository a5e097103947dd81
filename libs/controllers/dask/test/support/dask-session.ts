import { createInterface } from 'node:readline';
import type { Child } from '@tutti/testing';
import type { RealDask } from './real-dask.ts';

const SESSION = `
import ast, asyncio, functools, json, os, sys, tempfile, threading, time, traceback
import distributed
from distributed import Client, Scheduler, Security, Worker, wait

loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
client, scheduler, security, workers, folder = None, None, None, {}, None

def on_loop(start):
    async def run():
        return await start()
    return asyncio.run_coroutine_threadsafe(run(), loop).result()

def reset():
    global client, scheduler, folder, values, tasks
    if folder:
        finish("all")
    if client:
        client.close()
    for name in list(workers):
        stop_worker(name)
    if scheduler:
        on_loop(scheduler.close)
    client, scheduler, folder, values, tasks = None, None, tempfile.mkdtemp(), {}, {}
    open(folder + "/journal", "w").close()

def connect(address):
    global client
    client = Client(address, security=security, timeout=60)
    # It would ask for the workers every two seconds, which a test may be counting.
    client.loop.add_callback(client._periodic_callbacks["scheduler-info"].stop)

def start_scheduler(host="127.0.0.1", cert=None, **options):
    global scheduler, security
    reset()
    certs = {"tls_%s_cert" % role: cert for role in ("scheduler", "worker", "client")}
    security = cert and Security(tls_ca_file=cert, **certs)
    listen = dict(host=host, port=0, protocol="tls" if cert else "tcp", dashboard_address="127.0.0.1:0")
    scheduler = on_loop(lambda: Scheduler(security=security, dashboard=False, **listen, **options))
    connect(scheduler.address)
    return scheduler.address

def add_worker(name):
    # They share one process, whose size must not pause them.
    listen = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", memory_limit=2**33)
    workers[name] = on_loop(lambda: Worker(scheduler.address, name=name, nthreads=1, security=security, **listen))
    return workers[name].address

def stop_worker(name):
    on_loop(lambda: workers.pop(name).close(executor_wait=False))

def statuses():
    # A scheduler in this process is not asked, since a test may be counting its calls.
    listed = on_loop(identity) if scheduler else client.sync(client.scheduler.identity)
    return {str(each["name"]): each.get("status") for each in listed["workers"].values()}

async def identity():
    return scheduler.identity()

def joined():
    return sorted(statuses())

def count_calls(op, failures=0):
    calls, handler = {op: 0}, scheduler.handlers[op]
    @functools.wraps(handler)
    def counted(*args, **options):
        calls[op] += 1
        if calls[op] <= failures:
            raise OSError("failed for the test")
        return handler(*args, **options)
    scheduler.handlers[op] = counted
    return calls

def scatter(*names):
    for name in names:
        key = ("value", len(values))
        values[str(key)] = next(iter(client.scatter({key: str(key)}, workers=[name]).values()))

def unread():
    def is_read(text, future):
        try:
            return future.result(timeout=30) == text
        except BaseException:
            return False
    return [text for text, future in values.items() if not is_read(text, future)]

def task(folder, name, secede):
    if secede:
        distributed.secede()
    with open(folder + "/journal", "a") as journal:
        journal.write(name + "\\n")
    while not {name, "all"} & set(os.listdir(folder)):
        time.sleep(0.05)
    return name

def submit(name, worker=None, secede=False, **options):
    place = dict(workers=[worker], allow_other_workers=True) if worker else {}
    tasks[name] = client.submit(task, folder, name, secede, key=(name, 0), **place, **options)

def finish(name):
    open(folder + "/" + name, "w").close()

def results():
    return client.gather(list(tasks.values()))

def journal():
    with open(folder + "/journal") as lines:
        return sorted(lines.read().split())

def add_actor(worker):
    global actor
    class Counter:
        pass
    actor = client.submit(Counter, actor=True, workers=[worker])
    wait(actor)

reset()
for line in sys.stdin:
    try:
        *statements, last = ast.parse(json.loads(line)).body
        module = ast.parse("")
        module.body = statements
        exec(compile(module, "<test>", "exec"))
        answer = json.dumps({"value": eval(compile(ast.Expression(last.value), "<test>", "eval"))}, default=str)
    except BaseException:
        answer = json.dumps({"error": traceback.format_exc()})
    print(answer, flush=True)
`;

/**
 * A user's Python session with a real client. It can also host a scheduler and workers, which talk over TCP as any
 * others do, and cost far less to start than a process each. A task writes its name to a journal when it starts, and
 * runs until it is told to finish.
 */
export class DaskSession {
  private readonly child: Child;
  private readonly lines: AsyncIterator<string>;

  constructor(dask: RealDask) {
    this.child = dask.spawnPython('Python session', ['-c', SESSION]);
    this.lines = createInterface({ input: this.child.process.stdout! })[Symbol.asyncIterator]();
  }

  /** Runs statements that end with an expression, and returns its value. */
  async run<T = unknown>(code: string): Promise<T> {
    this.child.process.stdin!.write(`${JSON.stringify(code)}\n`);
    const line = await this.lines.next();
    if (line.done) throw new Error(`The Python session has ended:\n${this.child.tail()}`);
    const { value, error } = JSON.parse(line.value) as { value: T; error?: string };
    if (error) throw new Error(error);
    return value;
  }

  /** Waits until the expression has this value. */
  async until(expression: string, value: unknown): Promise<void> {
    await this.child.waitUntil(async () => expect(await this.run(expression)).toEqual(value), 60_000);
  }

  /** Starts a task on this worker. Dask may run it again on any other. */
  async occupy(worker: string, task: string, { secede = false } = {}): Promise<void> {
    await this.run(`submit("${task}", "${worker}", ${secede ? 'True' : 'False'})`);
    await this.until(`"${task}" in journal()`, true);
  }

  /** Lets the tasks finish, and expects that each has started once, and that each scattered value can be read. */
  async expectNothingLost(): Promise<void> {
    expect(await this.run('unread()')).toEqual([]);
    const tasks = await this.run<string[]>('finish("all"); results()');
    expect(await this.run('journal()')).toEqual(tasks.sort());
  }
}
