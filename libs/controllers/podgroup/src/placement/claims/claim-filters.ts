import { messageOf } from '@tutti/kube';
import { LOGGER, type Logger, tallies, tallyOf, type Watch } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { ClusterChange } from '../../cluster/view.ts';
import type { ClaimFilter } from '../claim-filter.ts';
import { DeviceCatalog } from './device-catalog.ts';
import { DeviceLedger } from './device-ledger.ts';
import {
  DEVICE_CLAIMS,
  DEVICE_CLASSES,
  DEVICE_TEMPLATES,
  type DeviceState,
  SLICES,
} from './device-tallies.ts';
import { VolumeLedger } from './volume-ledger.ts';
import {
  CAPACITY_DRIVERS,
  NODE_DRIVERS,
  STORAGE_CLASSES,
  VOLUME_CLAIMS,
  VOLUMES,
  type VolumeState,
} from './volume-tallies.ts';

/** What a reconciler must watch for `ClaimFilters` to be injected. */
export const CLAIM_WATCHES: readonly Watch[] = [
  tallies(VOLUME_CLAIMS),
  tallies(VOLUMES),
  tallies(STORAGE_CLASSES),
  tallies(NODE_DRIVERS),
  tallies(CAPACITY_DRIVERS),
  tallies(DEVICE_CLAIMS),
  tallies(DEVICE_TEMPLATES),
  tallies(SLICES),
  tallies(DEVICE_CLASSES),
];

type Observed<State> = { [Kind in keyof State]: State[Kind] & { onChange: () => void } };
type Volumes = Observed<VolumeState>;
type Devices = Observed<DeviceState>;

/** Gives the planner its filters for volumes and devices. */
@injectable()
export class ClaimFilters {
  /** As the scheduler judges now. It preempts for no device, so a pod that the view leaves out keeps its devices. */
  readonly all: readonly ClaimFilter[];
  /** For "would it fit once those pods have ended": the devices of pods that the view leaves out are free. */
  readonly onceEnded: readonly ClaimFilter[];
  private readonly listeners: ((change: ClusterChange) => void)[] = [];
  private readonly devices: Devices;
  private catalog: DeviceCatalog;
  private wantsSelectors = false;

  constructor(
    @inject(tallyOf(VOLUME_CLAIMS)) volumeClaims: Volumes['claims'],
    @inject(tallyOf(VOLUMES)) volumes: Volumes['volumes'],
    @inject(tallyOf(STORAGE_CLASSES)) storageClasses: Volumes['classes'],
    @inject(tallyOf(NODE_DRIVERS)) nodeDrivers: Volumes['nodeDrivers'],
    @inject(tallyOf(CAPACITY_DRIVERS)) capacityDrivers: Volumes['capacityDrivers'],
    @inject(tallyOf(DEVICE_CLAIMS)) deviceClaims: Devices['claims'],
    @inject(tallyOf(DEVICE_TEMPLATES)) templates: Devices['templates'],
    @inject(tallyOf(SLICES)) slices: Devices['slices'],
    @inject(tallyOf(DEVICE_CLASSES)) deviceClasses: Devices['classes'],
    @inject(LOGGER) private readonly log: Pick<Logger, 'error'>,
  ) {
    const storage = { claims: volumeClaims, volumes, classes: storageClasses, nodeDrivers, capacityDrivers };
    const devices = { claims: deviceClaims, templates, slices, classes: deviceClasses };
    this.devices = devices;
    this.catalog = new DeviceCatalog(slices, () => undefined);
    const filters = (onceEnded: boolean): ClaimFilter[] => [
      { open: (cluster, members = []) => new VolumeLedger(cluster, storage, members) },
      { open: (cluster) => new DeviceLedger(cluster, { state: devices, catalog: this.catalog, onceEnded }) },
    ];
    [this.all, this.onceEnded] = [filters(false), filters(true)];

    for (const tally of Object.values(storage)) tally.onChange = () => this.tell({ of: 'volume' });
    for (const tally of Object.values(devices)) tally.onChange = () => this.devicesChanged();
    this.devicesChanged();
  }

  subscribe(listener: (change: ClusterChange) => void): void {
    this.listeners.push(listener);
  }

  private tell(change: ClusterChange): void {
    for (const listener of this.listeners) listener(change);
  }

  private devicesChanged(): void {
    this.tell({ of: 'device' });
    if (this.wantsSelectors || this.devices.classes.byKey.size === 0) return;
    this.wantsSelectors = true;
    // The CEL library takes a megabyte, which a cluster with no DeviceClass is spared.
    import('./device-selector.ts').then(
      ({ compileSelector }) => {
        this.catalog = new DeviceCatalog(this.devices.slices, compileSelector);
        this.tell({ of: 'device' });
      },
      (error: unknown) => this.log.error({ error: messageOf(error) }, 'Device selectors cannot be evaluated'),
    );
  }
}
