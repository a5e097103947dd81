// More groups of the kind that children.test.ts has.
import { describe } from '@jest/globals';
import { bookkeeping } from './bookkeeping.ts';
import { equalSpecs } from './equal-specs.ts';
import { takeover } from './foreign-fields.ts';
import { otherController } from './other-controller.ts';
import { restoreElsewhere } from './restore.ts';
import { useCluster } from './run.ts';

useCluster();

describe('a takeover', takeover);
describe("tools' bookkeeping", bookkeeping);
describe('an equal spec', equalSpecs);
describe('another controller', otherController);
describe('a restore into another namespace', restoreElsewhere);
