import { stripVTControlCharacters } from 'node:util';
import { MAX_OUTPUT_LENGTH } from './protocol.ts';

const MAX_LINE_LENGTH = 4_096;
const REDACTED = '[redacted]';

const SECRETS: [RegExp, string][] = [
  [/(:\/\/)[^\s/@]+@/g, `$1${REDACTED}@`],
  [/\b(Bearer|Basic) [\w.~+/=-]{8,}/g, `$1 ${REDACTED}`],
  [/((?:token|password|secret|certificate-?key|key-data)[\w-]{0,20}["']?\s*[:=]\s*)\S+/gi, `$1${REDACTED}`],
  [/(--(?:token|password|certificate-key) )\S+/g, `$1${REDACTED}`],
  // A bootstrap token, a JSON web token, and any long run of base64 or hex but a digest.
  [/\b[a-z0-9]{6}\.[a-z0-9]{16}\b/g, REDACTED],
  [/\beyJ[\w-]+\.[\w-]+\.[\w-]*/g, REDACTED],
  [/(?<!sha256:|[A-Za-z0-9+/])(?=[A-Za-z+/]*\d)[A-Za-z0-9+/]{60,}={0,2}/g, REDACTED],
];

export function redact(line: string): string {
  const printable = stripVTControlCharacters(line.slice(0, MAX_LINE_LENGTH)).replace(/[^\P{Cc}\t]/gu, '');
  return SECRETS.reduce((text, [pattern, replacement]) => text.replace(pattern, replacement), printable);
}

/** The end of a command's output. Lines are redacted as they come, before truncation could cut off the start that marks a secret. */
export class OutputTail {
  private tail = '';
  private inPem = false;

  readonly add = (text: string): void => {
    for (const line of text.split('\n')) {
      const opens = line.includes('-----BEGIN ');
      if (opens) this.keep(REDACTED);
      else if (!this.inPem) this.keep(redact(line));
      this.inPem = (this.inPem || opens) && !line.includes('-----END ');
    }
  };

  get text(): string | undefined {
    // Truncation may have split a surrogate pair, and the API server would store the half as another character.
    return this.tail.replace(/^[\uDC00-\uDFFF]/, '').trimEnd() || undefined;
  }

  private keep(line: string): void {
    this.tail = `${this.tail}${line}\n`.slice(-MAX_OUTPUT_LENGTH);
  }
}
