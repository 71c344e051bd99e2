// A workflow that deploys through Slipway's Nexus endpoint, reads an output, and tears down.

import { ApplicationFailure, NexusOperationFailure } from '@temporalio/common';
import { CancellationScope, createNexusServiceClient } from '@temporalio/workflow';
import * as nexus from 'nexus-rpc';
import type { DeployInput, Report, TeardownInput } from './slipway';

const service = nexus.service('slipway', {
  Deploy: nexus.operation<DeployInput, Report>(),
  Teardown: nexus.operation<TeardownInput, Report>(),
});

function manifests(name: string, image: string): object[] {
  const metadata = { name, labels: { app: name } };
  const ports = [{ port: 80 }];
  return [
    { apiVersion: 'v1', kind: 'Service', metadata, spec: { selector: metadata.labels, ports } },
    { apiVersion: 'v1', kind: 'Pod', metadata, spec: { containers: [{ name: 'main', image }] } },
  ];
}

/** Returns the address that the stack had, or why it was not ready. */
export async function preview(endpoint: string, stack: string, image: string): Promise<string> {
  const slipway = createNexusServiceClient({ endpoint, service });
  try {
    const report = await slipway.executeOperation('Deploy', {
      stack,
      source: { documents: manifests(stack, image) },
      outputs: { ip: { object: `Service/${stack}`, path: 'spec.clusterIP' } },
    });
    return `ready at ${String(report.outputs?.ip)}`;
  } catch (error) {
    const failure = error instanceof NexusOperationFailure ? error.cause : undefined;
    if (failure instanceof ApplicationFailure && failure.type === 'NotReady') {
      const report = failure.details?.[0] as Report;
      return `not ready: ${report.error?.evidence?.join('; ')}`;
    }
    throw error;
  } finally {
    // A deploy that fails or is cancelled leaves its objects too.
    await CancellationScope.nonCancellable(() => slipway.executeOperation('Teardown', { stack }));
  }
}
