/** As from a user's shell, without the settings and the PATH entries that `npm test` passes down. */
export const userEnvironment = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(?!config_(cache|registry)$)|NODE_ENV$|TUTTI_|GIT_|NX_|TSX_|KUBE)/.test(name),
    ),
  ),
  PATH: process.env.PATH.split(':')
    .filter((folder) => !folder.includes('node_modules'))
    .join(':'),
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
};
