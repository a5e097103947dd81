import type { HelmRelease, OldOperator, OldWorkload, TakeoverPlan } from '@tutti/runtime';
import { quote } from 'shlex';
import type { Tools } from './tools.ts';

const CHART = 'deploy/helm/tutti';
const VALUES = '--values=values.yaml';

/** What an operator's release holds beside its Deployment, as `kubectl get -o name` starts it. None holds data or runs pods. */
export const OPERATOR_KINDS =
  'service(account)?/|(cluster)?role(binding)?[.]rbac[.]|[a-z]+[.]admissionregistration[.]|(networkpolicy|poddisruptionbudget|servicemonitor|podmonitor|certificate|issuer)[.]';

export interface Step {
  title: string;
  notes: string[];
  /** For a POSIX shell. None deletes a CRD. */
  commands: string[];
}

/** The steps of docs/migrate.md with this cluster's names, less those that have nothing to do. */
export function migrationSteps(plan: TakeoverPlan, tools: Tools, namespaces: readonly string[] = []): Step[] {
  const operators = plan.oldOperators.filter(({ planned }) => planned);
  const needed = plan.parts.filter(
    ({ controller, feature, planned, hasObjects }) =>
      planned &&
      (hasObjects ||
        operators.some((each) => each.controller === controller && (!feature || each.feature === feature))),
  );
  const replacesCrds = operators.length > 0 && plan.crds.some(({ action }) => action === 'replace');
  const isRunning = operators.some(({ workloads }) => workloads.some(({ live }) => live));
  const installs = replacesCrds || isRunning || needed.some(({ installed }) => !installed);
  // The chart switches most parts on by default, and would replace CRDs that were neither planned nor backed up.
  const values = plan.parts.flatMap((part) => {
    const isOn = part.installed || needed.includes(part);
    return isOn || !part.planned
      ? `controllers.${part.controller}.${part.feature ?? 'enabled'}=${String(isOn)}`
      : [];
  });
  // An installed release may serve other namespaces too, and must not lose them.
  const narrows = namespaces.length > 0 && !plan.parts.some(({ installed }) => installed);
  const overrides = [
    `--set=${values.join(',')}`,
    ...(narrows ? [`--set-json=namespaces=${JSON.stringify(namespaces)}`] : []),
  ];
  return [
    ...(installs
      ? [checkValues(values, namespaces), backUp(plan, tools), stop(operators, tools, namespaces)]
      : []),
    removeWebhooks(plan, tools),
    ...(installs ? install(plan, tools, overrides) : []),
    ...removeOperators(plan, operators, tools),
  ].filter(({ notes, commands }) => notes.length + commands.length > 0);
}

function checkValues(values: readonly string[], namespaces: readonly string[]): Step {
  return {
    title: 'Check values.yaml',
    notes: [
      'Run these commands in a clone of Tutti, beside a values.yaml that names your image and agrees with the flags of this plan.',
      'Put these values in values.yaml too, or your next helm upgrade undoes them:',
      ...values.map((value) => `  ${value}`),
      ...(namespaces.length > 0
        ? [`  namespaces=[${namespaces.join(', ')}], plus any that Tutti already serves`]
        : []),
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

function stop(operators: readonly OldOperator[], tools: Tools, namespaces: readonly string[]): Step {
  const notes = operators.flatMap(({ name, workloads, unconfirmed, advice }) => [
    ...unconfirmed
      .filter(({ live }) => live)
      .map(
        (each) =>
          `Check Deployment ${each.namespace}/${each.name}: it has the name of ${name}, but another image. If it is that operator, scale it to 0 yourself before you go on.`,
      ),
    ...([...workloads, ...unconfirmed].some(({ kind }) => kind === 'Deployment')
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

function install({ release, crds }: TakeoverPlan, tools: Tools, overrides: readonly string[]): Step[] {
  const chart = [release.name, CHART, `--namespace=${release.namespace}`, VALUES, ...overrides];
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
  for (const { name, staysBecause, unconfirmed } of operators) {
    if (staysBecause) remove.notes.push(`Leave ${name} installed. ${staysBecause}`);
    else
      for (const each of unconfirmed)
        remove.notes.push(
          `If Deployment ${each.namespace}/${each.name} is ${name}, remove it as step 6 of docs/migrate.md says.`,
        );
  }
  const deployments = operators
    .filter(({ staysBecause }) => !staysBecause)
    .flatMap(({ workloads }) => workloads.filter(({ kind }) => kind === 'Deployment'));
  const releases = new Map<string, HelmRelease & { deployments: string[] }>();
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
      const file = `old-objects.${release.namespace}.${release.name}.txt`;
      releases.set(file, { ...release, deployments: [...(releases.get(file)?.deployments ?? []), name] });
    }
  }
  for (const [file, { name, namespace, deployments }] of releases) {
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
    // The plan reads no Secret, so it cannot see the release's manifest. Even a Service may be a database's.
    const own = deployments.map((each) => `deployment[.]apps/${each.replaceAll('.', '[.]')}$`);
    const findOthers = `grep -v -E ${quote(`^(${[OPERATOR_KINDS, ...own].join('|')})`)} ${quote(file)}`;
    const refuse = `echo ${quote(`Nothing was deleted: the release ${name} also holds the objects above. See step 6 of docs/migrate.md.`)}`;
    const deleteRecord = tools.kubectl('delete', 'secrets', scope, `--selector=owner=helm,name=${name}`);
    remove.commands.push(
      `if ${findOthers}; then ${refuse}; else xargs ${tools.kubectl('delete', scope)} < ${quote(file)} && ${deleteRecord}; fi`,
    );
  }
  return [list, remove];
}
