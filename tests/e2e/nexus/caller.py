"""A tenant's worker. Its workflow makes some Nexus calls at once, and says how each ended."""

import asyncio
import json
import os
import sys

from temporalio import workflow
from temporalio.client import Client
from temporalio.contrib.opentelemetry import TracingInterceptor
from temporalio.converter import DataConverter
from temporalio.exceptions import ApplicationError, NexusOperationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@workflow.defn
class Calls:
    @workflow.run
    async def run(self, endpoint, calls):
        slipway = workflow.create_nexus_client(service="slipway", endpoint=endpoint)

        async def call(operation, argument):
            try:
                return {"result": await slipway.execute_operation(operation, argument)}
            except NexusOperationError as error:
                if isinstance(error.cause, ApplicationError) and error.cause.details:
                    return {"type": error.cause.type, "report": error.cause.details[0]}
                return {"type": type(error.cause).__name__, "message": str(error.cause)}

        # As text, since the `temporal` program prints an empty list as null.
        return json.dumps(await asyncio.gather(*(call(*one) for one in calls)))


async def main(namespace):
    converter = DataConverter.default
    if "CODEC_KEY" in os.environ:
        from codec import data_converter

        converter = data_converter()
    if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
    client = await Client.connect(
        os.environ["TEMPORAL_ADDRESS"],
        namespace=namespace,
        data_converter=converter,
        interceptors=[TracingInterceptor(always_create_workflow_spans=True)],
    )
    runner = UnsandboxedWorkflowRunner()
    await Worker(client, task_queue="caller", workflows=[Calls], workflow_runner=runner).run()


asyncio.run(main(sys.argv[1]))
