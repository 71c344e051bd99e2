"""Runs the workflows of pipeline.py, with no kubeconfig and with encrypted payloads.

It needs TEMPORAL_ADDRESS, CODEC_KEY, and in each cluster a `slipway worker` that uses codec.py:

    pip install -r requirements.txt
    python release.py shop deploy nginx:1.27 Hello
    python release.py shop deploy nginx:1.28 Welcome
    python release.py shop status
    python release.py shop rollback
    python release.py shop teardown

A deploy and a teardown show their plan, and ask. The result is JSON on stdout.
"""

import argparse
import asyncio
import getpass
import json
import sys
import uuid
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from codec import data_converter
from pipeline import Json, Release, Rollback, SmokeTest, Stack, Stage, Status, Teardown

COMMANDS = {"deploy": Release, "status": Status, "rollback": Rollback, "teardown": Teardown}


def say(line: str) -> None:
    print(line, file=sys.stderr)


@activity.defn
async def review(stack: Stack, plans: list[Json]) -> bool:
    """Stands in for a pull request or a chat message."""
    for stage, plan in zip(stack.stages, plans, strict=True):
        say(f"{stage.name}, plan {plan['plan']}")
        for item in plan["objects"] + plan["deleted"] + plan["retained"] + plan["blocked"]:
            say(f"  {item['action']} {item['kind']}/{item['name']}")
            for change in item.get("changes", []):
                say(f"    {json.dumps(change)}")
    say("Go ahead? [y/N]")
    answer = await asyncio.to_thread(sys.stdin.readline)
    return answer.strip().lower() in ("y", "yes")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Releases a stack to staging and production.")
    parser.add_argument("--staging", metavar="QUEUE", default="slipway-staging")
    parser.add_argument("--production", metavar="QUEUE", default="slipway-production")
    parser.add_argument("stack")
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {name: commands.add_parser(name) for name in COMMANDS}
    parsers["deploy"].add_argument("image")
    parsers["deploy"].add_argument("greeting")
    return parser.parse_args()


def explain(error: BaseException) -> None:
    while not isinstance(error, ApplicationError) and error.__cause__:
        error = error.__cause__
    say(str(error))
    # A failure of Slipway's has its code as its type, and its report as its first detail.
    if isinstance(error, ApplicationError) and error.details:
        print(json.dumps(error.details[0], indent=2))


async def main(arguments: argparse.Namespace) -> int:
    stages = [Stage("staging", arguments.staging), Stage("production", arguments.production)]
    stack = Stack(arguments.stack, stages, by=getpass.getuser())
    release = [arguments.image, arguments.greeting] if arguments.command == "deploy" else []

    connection = ClientConfig.load_client_connect_config()
    client = await Client.connect(**connection, data_converter=data_converter())
    # A task queue of its own brings the review to this terminal. Neither it nor an id is encrypted.
    run = f"{stack.name}-{arguments.command}-{uuid.uuid4().hex[:8]}"
    workflows = [*COMMANDS.values(), SmokeTest]
    async with Worker(client, task_queue=run, workflows=workflows, activities=[review]):
        try:
            result = await client.execute_workflow(
                COMMANDS[arguments.command].__name__,
                args=[stack, *release],
                id=run,
                task_queue=run,
                execution_timeout=timedelta(hours=3),
            )
        except WorkflowFailureError as error:
            explain(error)
            return 1
    print(json.dumps(result, indent=2))
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(parse_arguments())))
