import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer, type Server } from 'node:https';
import { messageOf } from '@tutti/kube';
import { FatalError } from '../errors.ts';
import type { Logger } from './logging.ts';

export interface CertificateFiles {
  certFile: string;
  keyFile: string;
}

interface KeyPair {
  cert: string;
  key: string;
}

const SERVER_OPTIONS = { handshakeTimeout: 10_000 };

/**
 * An HTTPS server that is not listening yet. Without `files` its certificate is self-signed. `option` names what to
 * change when they cannot be used.
 */
export async function createTlsServer(
  option: string,
  files: CertificateFiles | undefined,
  log: Logger,
): Promise<Server> {
  if (!files) {
    const { selfSignedCertificate } = await import('./self-signed-certificate.ts');
    return createServer({ ...SERVER_OPTIONS, ...(await selfSignedCertificate()) });
  }
  try {
    return createReloadingServer(files, log);
  } catch (error) {
    throw new FatalError(`cannot serve TLS: ${messageOf(error)}; fix the files or change ${option}`);
  }
}

/** Reads the files for each connection. That costs less than the handshake, and misses no way of replacing a file. */
function createReloadingServer(files: CertificateFiles, log: Logger): Server {
  let current = checked(readKeyPair(files), files);
  let lastProblem: string | undefined;
  const server = createServer({ ...SERVER_OPTIONS, ...current });
  return server.prependListener('connection', () => {
    try {
      const found = readKeyPair(files);
      if (found.cert !== current.cert || found.key !== current.key) {
        server.setSecureContext(checked(found, files));
        current = found;
        log.info({ file: files.certFile }, 'Loaded a new certificate');
      }
      lastProblem = undefined;
    } catch (error) {
      // Halfway through a rotation, the two files may not match yet.
      const problem = messageOf(error);
      if (problem !== lastProblem) log.warn({ problem }, 'Keeping the previous certificate');
      lastProblem = problem;
    }
  });
}

function readKeyPair({ certFile, keyFile }: CertificateFiles): KeyPair {
  return { cert: readFileSync(certFile, 'utf8'), key: readFileSync(keyFile, 'utf8') };
}

/** Node accepts an empty file, or a key of another type than the certificate's, and then fails every handshake. */
function checked(pair: KeyPair, { certFile, keyFile }: CertificateFiles): KeyPair {
  const certificate = parsed(() => new X509Certificate(pair.cert), `${certFile} holds no PEM certificate`);
  const key = parsed(() => createPrivateKey(pair.key), `${keyFile} holds no unencrypted PEM private key`);
  if (!certificate.checkPrivateKey(key)) throw new Error(`${keyFile} is not the key of ${certFile}`);
  return pair;
}

function parsed<T>(parse: () => T, problem: string): T {
  try {
    return parse();
  } catch (error) {
    throw new Error(problem, { cause: error });
  }
}
