import { pageSection } from '@tutti/testing';

export interface Report {
  /** Where, with which seed and for how long the faults ran. */
  summary: string;
  scenarios: string;
  faults: string;
  safeguards: string;
}

/** Throws unless the page has a place for each table. Returns the function that fills those places. */
export function openPage(path: string): (report: Report) => void {
  const scenarios = pageSection(path, 'npm run test:faults, scenarios');
  const faults = pageSection(path, 'npm run test:faults, faults');
  const safeguards = pageSection(path, 'npm run test:faults, safeguards');
  return (report) => {
    scenarios.write([report.scenarios]);
    faults.write([report.faults, report.summary]);
    safeguards.write([report.safeguards]);
  };
}
