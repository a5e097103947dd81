import { parse } from 'yaml';

/** Reads one document of YAML or JSON. An error quotes none of the text, which may hold secrets. */
export function parseYaml(text: string): unknown {
  return parse(text, { prettyErrors: false, logLevel: 'error' });
}
