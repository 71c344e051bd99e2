// Runs the workflow once. With TEMPORAL_ADDRESS and your own TEMPORAL_NAMESPACE set, and slipway on the PATH:
//
//     npm ci && npm run generate && npm start ENDPOINT STACK IMAGE

import { randomUUID } from 'node:crypto';
import { Client } from '@temporalio/client';
import { loadClientConnectConfig } from '@temporalio/envconfig';
import { NativeConnection, Worker } from '@temporalio/worker';
import type { preview } from './workflows';

async function main(endpoint: string, stack: string, image: string): Promise<void> {
  const { connectionOptions, namespace } = loadClientConnectConfig();
  const connection = await NativeConnection.connect(connectionOptions);
  const taskQueue = 'previews-typescript';
  const workflowsPath = require.resolve('./workflows');
  const worker = await Worker.create({ connection, namespace, taskQueue, workflowsPath });
  const client = new Client({ connection, namespace });
  const verdict = client.workflow.execute<typeof preview>('preview', {
    taskQueue,
    workflowId: randomUUID(),
    args: [endpoint, stack, image],
  });
  console.log(await worker.runUntil(verdict));
  await connection.close();
}

const [endpoint, stack, image] = process.argv.slice(2);
main(endpoint, stack, image).catch((error: unknown) => {
  console.error(error);
  process.exit(1);
});
