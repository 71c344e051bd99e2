"""A workflow that builds a preview environment out of Slipway's activities, and removes it.

With TEMPORAL_ADDRESS set and `slipway worker` running:

    pip install -r requirements.txt
    python preview.py NAME
"""

import asyncio
import json
import os
import sys
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.client import Client
from temporalio.contrib.opentelemetry import TracingInterceptor
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

Json = dict[str, Any]


def manifest(kind: str, name: str, **fields: object) -> Json:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


@workflow.defn
class Preview:
    @workflow.run
    async def run(self, name: str, slipway_queue: str) -> Json:
        async def activity(activity_type: str, **fields: object) -> Json:
            report: Json = await workflow.execute_activity(
                activity_type,
                {"stack": name, **fields},
                task_queue=slipway_queue,
                start_to_close_timeout=timedelta(minutes=20),
                heartbeat_timeout=timedelta(seconds=60),
            )
            return report

        async def apply(*documents: Json) -> Json:
            source = {"documents": [manifest("Namespace", name), *documents]}
            return await activity("slipway.Apply", source=source, namespace=name)

        async def child(workflow_type: str, **fields: object) -> Json:
            stack = {"stack": f"{name}-app", **fields}
            report: Json = await workflow.execute_child_workflow(
                workflow_type, stack, task_queue=slipway_queue
            )
            return report

        database = manifest("Service", "db", spec={"ports": [{"port": 5432}]})
        await apply(database)
        outputs = {"address": {"object": f"Service/{name}/db", "path": "spec.clusterIP"}}
        ready = await activity("slipway.WaitForReady", outputs=outputs)

        settings = manifest("ConfigMap", "settings", data={"database": ready["outputs"]["address"]})
        deployed = await child("slipway.Deploy", source={"documents": [settings]}, namespace=name)

        # A namespace goes only once it is empty.
        await child("slipway.Teardown")
        emptied = await apply()
        pruned = await activity("slipway.Prune", bundle=emptied["bundle"])
        removed = await activity("slipway.TeardownNamespace", namespace=name)
        return {"ready": ready, "deployed": deployed, "pruned": pruned, "removed": removed}


async def main(name: str) -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "preview"}))
    if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)

    connection = ClientConfig.load_client_connect_config()
    client = await Client.connect(**connection, interceptors=[TracingInterceptor()])
    arguments = [name, os.environ.get("SLIPWAY_TASK_QUEUE", "slipway")]
    queue = f"preview-{name}"
    async with Worker(client, task_queue=queue, workflows=[Preview]):
        reports = await client.execute_workflow(
            Preview.run, args=arguments, id=queue, task_queue=queue
        )
    print(json.dumps(reports, indent=2))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
