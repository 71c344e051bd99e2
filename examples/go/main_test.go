package main

import (
	"context"
	"slices"
	"testing"

	"github.com/nexus-rpc/sdk-go/nexus"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/temporalnexus"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"
)

func fakeDeploy(workflow.Context, DeployInput) (Report, error) {
	report := Report{Error: &Failure{Code: NotReady, Evidence: []string{"it crashes"}}}
	return Report{}, temporal.NewNonRetryableApplicationError("not ready", string(NotReady), nil, report)
}

// A fake Slipway is a Nexus service of the same name. It needs no server and no cluster.
func TestAStackThatIsNotReadyIsTornDown(t *testing.T) {
	var tornDown []string
	fake := nexus.NewService("slipway")
	fake.MustRegister(
		temporalnexus.NewWorkflowRunOperation("Deploy", fakeDeploy, func(_ context.Context, input DeployInput, _ nexus.StartOperationOptions) (client.StartWorkflowOptions, error) {
			return client.StartWorkflowOptions{ID: input.Stack}, nil
		}),
		nexus.NewSyncOperation("Teardown", func(_ context.Context, input TeardownInput, _ nexus.StartOperationOptions) (Report, error) {
			tornDown = append(tornDown, input.Stack)
			return Report{Ok: true}, nil
		}),
	)
	env := (&testsuite.WorkflowTestSuite{}).NewTestWorkflowEnvironment()
	env.RegisterWorkflow(fakeDeploy)
	env.RegisterNexusService(fake)

	env.ExecuteWorkflow(Preview, "deploys", "web", "web:1")

	var verdict string
	if err := env.GetWorkflowResult(&verdict); err != nil {
		t.Fatal(err)
	}
	if verdict != "not ready: [it crashes]" || !slices.Equal(tornDown, []string{"web"}) {
		t.Fatalf("the verdict is %q, and %v were torn down", verdict, tornDown)
	}
}
