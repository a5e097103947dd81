import { join, relative } from 'node:path';
import ts from 'typescript';
import { type Finding, findReasons } from './find.ts';

/** The code that can set a reason: `tutti status` only prints its own. The first group is the controller's name. */
export const SOURCES = /^libs\/(?:runtime|controllers\/([^/]+))\/src\/(?!status\/cluster-status)/;

/** Finds the reasons in the runtime and in the controllers. `extraFiles` adds sources that are not on disk, by path. */
export function reasonsInProject(root: string, extraFiles: Record<string, string> = {}): Finding[] {
  const read = ts.readConfigFile(join(root, 'tsconfig.json'), (path) => ts.sys.readFile(path));
  const { options, fileNames } = ts.parseJsonConfigFileContent(read.config, ts.sys, root);
  const extra = new Map(Object.entries(extraFiles).map(([path, text]) => [join(root, path), text]));
  const paths = [...fileNames, ...extra.keys()].filter((path) => SOURCES.test(relative(root, path)));
  // Parsing the comments in client-node's thousand declaration files would take a third of the time.
  const host = Object.assign(ts.createCompilerHost(options), {
    jsDocParsingMode: ts.JSDocParsingMode.ParseNone,
    readFile: (path: string) => extra.get(path) ?? ts.sys.readFile(path),
  });
  const program = ts.createProgram(paths, options, host);
  const files = paths.flatMap((path) => program.getSourceFile(path) ?? []);
  return findReasons(program, root, files);
}
