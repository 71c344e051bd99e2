"""A team's release workflows. They know each cluster only by its Slipway worker's task queue."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

Json = dict[str, Any]


@dataclass
class Stage:
    name: str
    queue: str


@dataclass
class Stack:
    name: str
    # In the order of a release. A dict would lose that, since a payload's keys are sorted.
    stages: list[Stage]
    by: str


async def slipway(workflow_type: str, queue: str, fields: Json) -> Json:
    result: Json = await workflow.execute_child_workflow(
        workflow_type,
        fields,
        task_queue=queue,
        # A cancelled operation frees its stack at once, and a terminated one cannot.
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )
    return result


async def in_each_cluster(workflow_type: str, stack: Stack) -> Json:
    fields = {"stack": stack.name, "by": stack.by}
    calls = [slipway(workflow_type, stage.queue, fields) for stage in stack.stages]
    results = zip(stack.stages, await asyncio.gather(*calls), strict=True)
    return {stage.name: result for stage, result in results}


async def reviewed_batch(stack: Stack, entries: list[Json], **options: object) -> Json:
    """Plans a batch, has the plan reviewed, and then does just what it showed."""
    # Any of the workers can lead a batch. It hands each entry to that entry's task queue.
    leader = stack.stages[0].queue
    batch = {"stacks": entries, "by": stack.by, **options}
    planned = await slipway("slipway.Batch", leader, {**batch, "plan": True})
    plans = planned["results"]

    is_approved = await workflow.execute_activity(
        "review",
        args=[stack, plans],
        start_to_close_timeout=timedelta(hours=1),
        retry_policy=RetryPolicy(maximum_attempts=1),
    )
    if not is_approved:
        raise ApplicationError("the plan was not approved", type="NotApproved")

    # If a cluster has changed since its plan, the batch fails as StalePlan.
    approved = zip(entries, plans, strict=True)
    batch["stacks"] = [{**entry, "expect": plan["plan"]} for entry, plan in approved]
    return {"plans": plans, "batch": await slipway("slipway.Batch", leader, batch)}


def manifests(image: str, greeting: str) -> list[Json]:
    labels = {"app": "storefront"}
    container = {"name": "web", "image": image, "env": [{"name": "GREETING", "value": greeting}]}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    return [
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "storefront"},
            "spec": {"selector": {"matchLabels": labels}, "template": pod},
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "storefront"},
            "spec": {"selector": labels, "ports": [{"port": 80}]},
        },
    ]


@workflow.defn
class Release:
    """Deploys stage by stage. If one fails, every cluster returns to what it had."""

    @workflow.run
    async def run(self, stack: Stack, image: str, greeting: str) -> Json:
        deploy = {
            "name": stack.name,
            "source": {"documents": manifests(image, greeting)},
            "namespace": stack.name,
            "createNamespace": True,
            "prune": "owned-only",
            "outputs": {
                "address": {"object": f"Service/{stack.name}/storefront", "path": "spec.clusterIP"},
                "greeting": {
                    "object": f"Deployment/{stack.name}/storefront",
                    "path": "spec.template.spec.containers.0.env.0.value",
                },
            },
        }
        entries = [{**deploy, "stage": it.name, "taskQueue": it.queue} for it in stack.stages]
        verify = {"workflow": "SmokeTest", "taskQueue": workflow.info().task_queue}
        stages = [{"name": it.name, "verify": verify} for it in stack.stages]
        result = await reviewed_batch(stack, entries, stages=stages, onFailure="rollback")
        addresses = {it["stage"]: it["outputs"]["address"] for it in result["batch"]["stacks"]}
        return {**result, "addresses": addresses}


@workflow.defn
class SmokeTest:
    """Slipway runs this once a stage is ready. Yours would call the address, from an activity."""

    @workflow.run
    async def run(self, stage: Json) -> None:
        for stack in stage["stacks"]:
            outputs = stack["outputs"]
            if not outputs["greeting"].strip():
                raise ApplicationError(f"the storefront at {outputs['address']} greets nobody")


@workflow.defn
class Status:
    @workflow.run
    async def run(self, stack: Stack) -> Json:
        return await in_each_cluster("slipway.Status", stack)


@workflow.defn
class Rollback:
    """Returns each cluster to its last good revision before the current one."""

    @workflow.run
    async def run(self, stack: Stack) -> Json:
        return await in_each_cluster("slipway.Rollback", stack)


@workflow.defn
class Teardown:
    @workflow.run
    async def run(self, stack: Stack) -> Json:
        entries = [{"name": stack.name, "taskQueue": it.queue} for it in stack.stages]
        return await reviewed_batch(stack, entries, teardown=True)
