import { messageOf } from '@tutti/kube';
import { Command } from 'commander';
import { runOnRealNode } from './real-node.ts';
import { run } from './run.ts';

const INTERRUPTED = 130;

const { once = false, realNode } = new Command('npm start --')
  .description(
    'Boots a local Kubernetes control plane with simulated nodes, runs the manager with all four ' +
      'controllers and applies deploy/examples. It never reads your kubeconfig. Ctrl-C removes everything.',
  )
  .option('--once', 'stop as soon as the examples have converged; exit 1 if they do not')
  .option(
    '--real-node',
    'run a real kubelet, with the chart and real Dask in containers; needs root on Linux',
  )
  .addHelpText(
    'after',
    `
Environment:
  TUTTI_TOOLS_DIR           a folder with etcd, kube-apiserver, kube-controller-manager,
                            kube-scheduler, kubectl and helm, in place of installing them
  TUTTI_KUBERNETES_VERSION  the Kubernetes version to install
  docs/development.md lists the rest.`,
  )
  .showHelpAfterError()
  .parse()
  .opts<{ once?: boolean; realNode?: boolean }>();

// Ctrl-C may arrive twice, from the terminal and from npm, so the handlers stay installed.
const interrupt = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => interrupt.abort());

try {
  await (realNode ? runOnRealNode : run)({ once, signal: interrupt.signal, print: console.log });
} catch (error) {
  console.error(interrupt.signal.aborted ? '\nInterrupted.' : `\n${messageOf(error)}`);
  process.exitCode = interrupt.signal.aborted ? INTERRUPTED : 1;
}
