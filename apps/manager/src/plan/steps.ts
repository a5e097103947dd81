import { resolve } from 'node:path';
import type { HelmRelease, OldOperator, OldWorkload, TakeoverPlan } from '@tutti/runtime';
import { join, quote } from 'shlex';
import type { PlanFlags } from './command.ts';

const CHART = 'deploy/helm/tutti';
const VALUES = '--values=values.yaml';

export interface Step {
  title: string;
  notes: string[];
  /** For a POSIX shell. None deletes a CRD. */
  commands: string[];
}

type Connection = Pick<PlanFlags, 'kubeconfig' | 'context' | 'namespaces'>;

/** The steps of docs/migrate.md with this cluster's names, less those that have nothing to do. */
export function migrationSteps(plan: TakeoverPlan, flags: Connection): Step[] {
  const operators = plan.oldOperators.filter(({ planned }) => planned);
  const tools = new Tools(flags);
  if (operators.length === 0 && plan.webhooks.length === 0) return [];
  const replacesCrds = plan.crds.some(({ action }) => action === 'replace');
  const isRunning = operators.some(({ workloads }) => workloads.some(({ live }) => live));
  return [
    ...(replacesCrds || isRunning
      ? [checkValues(plan, flags), backUp(plan, tools), stop(operators, tools, flags)]
      : []),
    removeWebhooks(plan, tools),
    ...(replacesCrds || isRunning ? install(plan, tools) : []),
    ...removeOperators(plan, operators, tools),
  ].filter(({ notes, commands }) => notes.length + commands.length > 0);
}

/** Writes commands that reach the cluster that was planned. Names follow `=` or a kind, so none can pass for a flag. */
class Tools {
  constructor(private readonly flags: Connection) {}

  kubectl(...args: string[]): string {
    return join(['kubectl', ...this.connection('--context'), ...args]);
  }

  helm(...args: string[]): string {
    return join(['helm', ...this.connection('--kube-context'), ...args]);
  }

  private connection(contextFlag: string): string[] {
    const { kubeconfig, context } = this.flags;
    return [
      ...(kubeconfig ? [`--kubeconfig=${resolve(kubeconfig)}`] : []),
      ...(context ? [`${contextFlag}=${context}`] : []),
    ];
  }
}

function checkValues({ oldOperators }: TakeoverPlan, { namespaces = [] }: Connection): Step {
  const valuesOf = (planned: boolean): string[] =>
    oldOperators
      .filter((operator) => operator.planned === planned)
      .map(
        ({ name, controller, feature = 'enabled' }) =>
          `Set controllers.${controller}.${feature} to ${String(planned)}: ${name} ${planned ? 'is replaced' : 'stays'}.`,
      );
  return {
    title: 'Check values.yaml',
    notes: [
      'Run these commands in a clone of Tutti, beside a values.yaml that names your image and agrees with the flags of this plan.',
      ...valuesOf(true),
      ...valuesOf(false),
      ...(namespaces.length > 0 ? [`Set namespaces to [${namespaces.join(', ')}].`] : []),
      'If Argo CD or Flux manages the old operator, suspend it and turn off its pruning.',
    ],
    commands: [],
  };
}

function backUp({ crds }: TakeoverPlan, tools: Tools): Step {
  const commands = crds
    .filter(({ action }) => action === 'replace')
    .flatMap(({ name }) => [
      `${tools.kubectl('get', `crd/${name}`, '--output=yaml')} > ${quote(`${name}.crd.yaml`)}`,
      `${tools.kubectl('get', name, '--all-namespaces', '--output=yaml')} > ${quote(`${name}.objects.yaml`)}`,
    ]);
  return { title: 'Back up', notes: commands.length > 0 ? ['The files may hold passwords.'] : [], commands };
}

function stop(operators: readonly OldOperator[], tools: Tools, { namespaces = [] }: Connection): Step {
  const notes = operators.flatMap(({ name, workloads, advice }) => [
    ...(workloads.some(({ kind }) => kind === 'Deployment')
      ? []
      : [
          `No Deployment of ${name} was recognised. If it runs under another name or outside the cluster, stop it yourself.`,
        ]),
    ...advice.map((sentence) => `About ${name}: ${sentence}`),
  ]);
  if (namespaces.length > 0)
    notes.push(
      'The operator and its CRDs may also serve namespaces that this plan leaves out. Nothing will reconcile the objects there.',
    );
  const live = operators.flatMap(({ workloads }) => workloads.filter(({ live }) => live));
  const commandsOf = ({ kind, namespace, name, selector }: OldWorkload): string[] => [
    kind === 'Deployment'
      ? tools.kubectl('scale', `deployment/${name}`, `--namespace=${namespace}`, '--replicas=0')
      : tools.kubectl('delete', `daemonset/${name}`, `--namespace=${namespace}`, '--ignore-not-found'),
    tools.kubectl(
      'wait',
      'pods',
      `--namespace=${namespace}`,
      `--selector=${selector}`,
      '--for=delete',
      '--timeout=5m',
    ),
  ];
  return { title: 'Stop the old operator', notes, commands: live.flatMap(commandsOf) };
}

function removeWebhooks({ webhooks }: TakeoverPlan, tools: Tools): Step {
  return {
    title: 'Remove its webhook configurations',
    notes: webhooks
      .filter(({ calls }) => calls === 'other')
      .map(
        ({ kind, name, operator }) =>
          `${kind} ${name} intercepts only the kinds of ${operator}, but calls something that was not recognised. Delete it if it belongs to that operator.`,
      ),
    commands: webhooks
      .filter(({ calls }) => calls !== 'other')
      .map(({ kind, name }) => tools.kubectl('delete', `${kind.toLowerCase()}/${name}`)),
  };
}

function install({ release, crds }: TakeoverPlan, tools: Tools): Step[] {
  const chart = [release.name, CHART, `--namespace=${release.namespace}`, VALUES];
  const template = tools.helm(
    'template',
    ...chart,
    '--set=agent.enabled=false',
    '--show-only=templates/crds.yaml',
  );
  const apply = tools.kubectl(
    'apply',
    '--server-side',
    '--force-conflicts',
    '--field-manager=helm',
    '--filename=-',
  );
  return [
    {
      title: "Apply Tutti's CRDs",
      notes: crds.flatMap(({ name, problem }) =>
        problem ? `First see to the CRD ${name}. ${problem}.` : [],
      ),
      commands: [`${template} | ${apply}`],
    },
    {
      title: 'Start Tutti',
      notes: ['Then check the result with tutti status.'],
      commands: [tools.helm('upgrade', '--install', ...chart, '--create-namespace', '--wait')],
    },
  ];
}

function removeOperators(
  { release: own }: TakeoverPlan,
  operators: readonly OldOperator[],
  tools: Tools,
): Step[] {
  const list: Step = {
    title: 'List what the old release installed, without its CRDs',
    notes: [],
    commands: [],
  };
  const remove: Step = { title: 'Remove the old operator', notes: [], commands: [] };
  const deployments = operators.flatMap(({ workloads }) =>
    workloads.filter(({ kind }) => kind === 'Deployment'),
  );
  const releases = new Map<string, HelmRelease>();
  for (const { namespace, name, helmRelease: release } of deployments) {
    if (!release) {
      remove.notes.push(
        `Helm did not install ${name}, so delete its roles and service account by hand. Do not run kubectl delete -k: that deletes the CRDs.`,
      );
      remove.commands.push(tools.kubectl('delete', `deployment/${name}`, `--namespace=${namespace}`));
    } else if (release.shared || (release.name === own.name && release.namespace === own.namespace)) {
      remove.notes.push(
        `The release ${release.name} in ${release.namespace} holds more than ${name}, so keep it. Take the operator and its CRDs out of the release's values or chart, or its next upgrade brings them back.`,
      );
    } else {
      releases.set(`old-objects.${release.namespace}.${release.name}.txt`, release);
    }
  }
  for (const [file, { name, namespace }] of releases) {
    const scope = `--namespace=${namespace}`;
    list.commands.push(
      [
        tools.helm('get', 'manifest', name, scope),
        tools.kubectl('get', scope, '--ignore-not-found', '--filename=-', '--output=name'),
        `grep -v -e '^customresourcedefinition' -e '^namespace/' > ${quote(file)}`,
      ].join(' | '),
    );
    remove.notes.push(
      `First read ${file}, and take out whatever a workload uses. Do not run helm uninstall: that can delete the CRDs.`,
    );
    remove.commands.push(
      `xargs ${tools.kubectl('delete', scope)} < ${quote(file)}`,
      tools.kubectl('delete', 'secrets', scope, `--selector=owner=helm,name=${name}`),
    );
  }
  return [list, remove];
}
