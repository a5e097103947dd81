/** Features that need more of the chart than permissions, or belong with other values, and so are switched there. */
const OWN_SECTION: Record<string, string | undefined> = {
  'dask.podMonitor': 'metrics.dask.podMonitor.enabled',
  'dask.scrapeAnnotations': 'metrics.dask.scrapeAnnotations',
  'runtimetaskgroup.agent': 'agent.enabled',
};

/** The dotted path of the one value that switches a feature. */
export function switchPathOf(controller: string, feature: string): string {
  return OWN_SECTION[`${controller}.${feature}`] ?? `controllers.${controller}.${feature}`;
}
